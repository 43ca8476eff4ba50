id: fsei_identifier
label: Emitter Identifier
category: '[FSEI]/Identify'

parameters:
-   id: model_path
    label: Model
    dtype: file_open
    default: ''
-   id: sample_rate
    label: Sample Rate (S/s)
    dtype: real
    default: samp_rate
-   id: center_frequency
    label: Center Frequency (Hz)
    dtype: real
    default: '0'
    hide: ${ 'none' if center_frequency else 'part' }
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
-   id: autosave
    label: Save Automatically
    dtype: bool
    default: 'False'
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

inputs:
-   domain: stream
    dtype: complex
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

templates:
    imports: from gnuradio import fsei
    make: |-
        fsei.identifier(
            model_path=${model_path},
            sample_rate=${sample_rate},
            center_frequency=${center_frequency},
            device=${device},
            false_reject=${false_reject},
            min_confidence=${min_confidence},
            receiver=${receiver},
            adapt=${adapt},
            autosave=${autosave},
            on_overload=${on_overload},
            ppm=${ppm},
            precision=${precision},
            threads=${threads},
        )
    callbacks:
    - set_model_path(${model_path})
    - set_sample_rate(${sample_rate})
    - set_center_frequency(${center_frequency})
    - set_false_reject(${false_reject})
    - set_min_confidence(${min_confidence})

documentation: |-
    Detects the bursts in a complex stream and identifies their transmitters, with a model from `fsei
    train`.

    Each verdict is a dictionary: the burst's own metadata, and emitter_id (a name, or "unknown"), known,
    best_match, confidence, signal_class, carrier_frequency, the reason for an unknown and, if the burst had a
    claimed_id, verified and claim_confidence. A name needs the minimum confidence. The pdus port sends the burst
    with that dictionary.

    Sample Rate, Center Frequency: those of the stream. With 0, they come from the tags rx_rate and
    rx_freq, or else from the model. Later tags retune the block, and rx_time timestamps the verdicts.

    On Overload: Wait blocks the stream and loses no burst. Drop never blocks: it discards the oldest
    bursts, and counts them.

    False Reject Rate: the fraction of genuine bursts that may be reported as unknown. A higher rate
    rejects more unenrolled transmitters.

    Oscillator Error: the frequency error of the receiver's oscillator; positive if it runs fast.

    The control port takes a dictionary, or one (key . value) pair: enroll (a name, with an optional count
    of bursts), save, reload, false_reject or min_confidence. An enrollment is saved when the flowgraph stops.

    rename, with the key to, renames an emitter or names a cluster of unknown bursts. The events port reports a
    new emitter. Save Automatically: saves each change and each new cluster at once, and picks up changes to the file.

file_format: 1
