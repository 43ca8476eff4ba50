id: fsei_classifier
label: Emitter Classifier (CVCNN, TCN-SAM)
category: '[FSEI]/Identify'

parameters:
-   id: model_path
    label: Model
    dtype: file_open
    default: ''
-   id: device
    label: Device
    dtype: enum
    default: "'auto'"
    options: ["'auto'", "'cpu'", "'cuda'"]
    option_labels: [Auto, CPU, CUDA]
-   id: false_reject
    label: False Reject Rate
    dtype: real
    default: '0.02'
-   id: min_confidence
    label: Minimum Confidence
    dtype: real
    default: '0.9'
-   id: on_overload
    label: On Overload
    dtype: enum
    default: "'wait'"
    options: ["'wait'", "'drop'"]
    option_labels: [Wait, Drop]
-   id: sample_rate
    label: Default Sample Rate (S/s)
    dtype: real
    default: '0'
    category: Advanced
    hide: part
-   id: learn
    label: Learn Claimed IDs
    dtype: bool
    default: 'False'
-   id: autosave
    label: Save Automatically
    dtype: bool
    default: 'False'
    category: Advanced
    hide: part
-   id: receiver
    label: Receiver Name
    dtype: string
    default: ''
    category: Advanced
    hide: part
-   id: adapt
    label: Follow Offset and Drift
    dtype: bool
    default: 'True'
    category: Advanced
    hide: part
-   id: ppm
    label: Oscillator Error (ppm)
    dtype: real
    default: '0'
    category: Advanced
    hide: part
-   id: precision
    label: Precision
    dtype: enum
    default: "'auto'"
    options: ["'auto'", "'float32'"]
    option_labels: [Auto, Float32]
    category: Advanced
    hide: part
-   id: threads
    label: Threads (0 is automatic)
    dtype: int
    default: '0'
    category: Advanced
    hide: part
-   id: n_sources
    label: Upstream Blocks
    dtype: int
    default: '1'
    category: Advanced
    hide: part

inputs:
-   domain: message
    id: pdus
-   domain: message
    id: control
    optional: true

outputs:
-   domain: message
    id: ids
    optional: true
-   domain: message
    id: pdus
    optional: true
-   domain: message
    id: events
    optional: true

asserts:
- ${ sample_rate >= 0 }
- ${ len(model_path) > 0 }
- ${ 0 <= false_reject <= 0.5 }
- ${ 0 <= min_confidence <= 1 }
- ${ abs(ppm) <= 1000 }
- ${ threads >= 0 }
- ${ n_sources >= 1 }

templates:
    imports: from gnuradio import fsei
    make: |-
        fsei.classifier(
            model_path=${model_path},
            device=${device},
            false_reject=${false_reject},
            min_confidence=${min_confidence},
            receiver=${receiver},
            adapt=${adapt},
            learn=${learn},
            autosave=${autosave},
            on_overload=${on_overload},
            sample_rate=${sample_rate},
            ppm=${ppm},
            precision=${precision},
            threads=${threads},
            n_sources=${n_sources},
        )
    callbacks:
    - set_model_path(${model_path})
    - set_false_reject(${false_reject})
    - set_min_confidence(${min_confidence})

documentation: |-
    Identifies the transmitter of each complex PDU, with any model from `fsei train`: CVCNN (HDA-DML),
    TCN-SAM (ICVMD-SAT), physical or fusion. An invalid PDU is logged and skipped.

    Each verdict is a dictionary: the burst's own metadata, and emitter_id (a name, or "unknown"), known,
    best_match, confidence, signal_class, carrier_frequency, the reason for an unknown and, if the burst had a
    claimed_id, verified and claim_confidence. A name needs the minimum confidence. The pdus port sends the burst
    with that dictionary.

    On Overload: Wait makes an upstream FSEI source or detector wait, and loses no burst. Other blocks cannot
    wait, so behind one it queues up to 128 MiB. Beyond that, or with Drop, the oldest bursts are discarded
    and counted.

    Default Sample Rate: for PDUs without a sample_rate key. 0 selects the model's.

    False Reject Rate: the fraction of genuine bursts that may be reported as unknown. A higher rate
    rejects more unenrolled transmitters.

    Oscillator Error: the frequency error of the receiver's oscillator; positive if it runs fast.

    The control port takes a dictionary, or one (key . value) pair: enroll (a name, with an optional count
    of bursts), save, reload, false_reject or min_confidence. An enrollment is saved when the flowgraph stops.

    Upstream Blocks: the number of blocks connected to the input, needed only if several are from other
    modules. The block finishes when all of them have finished.

    rename, with the key to, renames an emitter or names a cluster of unknown bursts. The events port reports
    new_emitter, id_changed and spoof_suspected.

    Learn Claimed IDs: creates the model if needed, and enrolls each new claimed_id once its bursts agree. It implies
    Save Automatically, which saves each change and each new cluster at once, and picks up changes to the file.

file_format: 1
