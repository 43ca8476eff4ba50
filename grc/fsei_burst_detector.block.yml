id: fsei_burst_detector
label: Burst Detector
category: '[FSEI]/Detect'

parameters:
-   id: sample_rate
    label: Sample Rate (S/s)
    dtype: real
    default: samp_rate
-   id: model_path
    label: Model (optional)
    dtype: file_open
    default: ''
-   id: center_frequency
    label: Center Frequency (Hz)
    dtype: real
    default: '0'
    hide: ${ 'none' if center_frequency else 'part' }
-   id: threshold_db
    label: Threshold (dB)
    dtype: raw
    default: None
    hide: ${ 'part' if threshold_db is None else 'none' }
-   id: max_gap
    label: Maximum Gap (s)
    dtype: raw
    default: None
    hide: ${ 'part' if max_gap is None else 'none' }
-   id: min_duration
    label: Minimum Duration (s)
    dtype: raw
    default: None
    hide: ${ 'part' if min_duration is None else 'none' }
-   id: max_duration
    label: Maximum Duration (s)
    dtype: raw
    default: None
    hide: ${ 'part' if max_duration is None else 'none' }
-   id: band
    label: Band (low Hz, high Hz)
    dtype: raw
    default: None
    hide: ${ 'part' if band is None else 'none' }
-   id: on_overload
    label: On Overload
    dtype: enum
    default: "'wait'"
    options: ["'wait'", "'drop'"]
    option_labels: [Wait, Drop]
-   id: include_unenrolled
    label: Include Unenrolled Signals
    dtype: bool
    default: 'False'
    category: Advanced
    hide: part

inputs:
-   domain: stream
    dtype: complex

outputs:
-   domain: message
    id: pdus

asserts:
- ${ sample_rate > 0 or sample_rate == 0 and len(model_path) > 0 }
- ${ threshold_db is None or threshold_db > 0 }
- ${ max_gap is None or max_gap >= 0 }
- ${ min_duration is None or min_duration >= 0 }
- ${ max_duration is None or max_duration > 0 }
- ${ band is None or band[0] < band[1] }

templates:
    imports: from gnuradio import fsei
    make: |-
        fsei.burst_detector(
            sample_rate=${sample_rate},
            model_path=${model_path},
            center_frequency=${center_frequency},
            threshold_db=${threshold_db},
            max_gap=${max_gap},
            min_duration=${min_duration},
            max_duration=${max_duration},
            band=${band},
            on_overload=${on_overload},
            include_unenrolled=${include_unenrolled},
        )
    callbacks:
    - set_sample_rate(${sample_rate})
    - set_center_frequency(${center_frequency})
    - set_threshold_db(${threshold_db})

documentation: |-
    Detects the bursts in a complex stream, and publishes each as a PDU with start_sample, sample_count,
    sample_rate, snr_db and, where known, rx_time and center_frequency. It tracks the noise floor
    automatically.

    A setting left at None comes from the model. Without a model, the defaults keep a pulse train in one
    burst: a threshold of 6 dB above the noise floor, gaps of up to 0.02 s, no minimum duration, and a
    maximum duration of 2 s.

    Band: the detection band, in Hz relative to the center frequency, such as (-50e3, 80e3).

    On Overload: Wait blocks the stream and loses no burst. Drop never blocks: it discards the oldest
    bursts, and counts them.

    Include Unenrolled Signals: also detects outside the model's bands and timing, for a classifier that learns.

file_format: 1
