id: fsei_recording_source
label: Recording Source
category: '[FSEI]/Record'

parameters:
-   id: path
    label: File or Directory
    dtype: file_open
    default: ''
-   id: output
    label: Output
    dtype: enum
    default: stream
    options: [stream, pdus]
    option_labels: [Stream, Labeled PDUs]
-   id: repeat
    label: Repeat
    dtype: bool
    default: 'False'
    hide: ${ 'none' if output == 'stream' else 'all' }
-   id: model_path
    label: Model (optional)
    dtype: file_open
    default: ''
    hide: ${ 'part' if output == 'pdus' else 'all' }
-   id: sample_rate
    label: Sample Rate (S/s)
    dtype: real
    default: '0'
    category: Advanced
    hide: part
-   id: center_frequency
    label: Center Frequency (Hz)
    dtype: real
    default: '0'
    category: Advanced
    hide: part
-   id: sample_format
    label: Sample Type
    dtype: string
    default: ''
    category: Advanced
    hide: part
-   id: channel
    label: Channel
    dtype: int
    default: '-1'
    category: Advanced
    hide: part
-   id: layout
    label: Layout
    dtype: string
    default: ''
    category: Advanced
    hide: part

outputs:
-   domain: stream
    dtype: complex
    multiplicity: ${ 1 if output == 'stream' else 0 }
    hide: ${ output != 'stream' }
    optional: true
-   domain: message
    id: pdus
    optional: true
    hide: ${ output != 'pdus' }

asserts:
- ${ len(path) > 0 }
- ${ sample_rate >= 0 }

templates:
    imports: from gnuradio import fsei
    make: |-
        fsei.recording_source(
            path=${path},
            output='${output}',
            repeat=${repeat},
            model_path=${model_path},
            sample_rate=${sample_rate},
            center_frequency=${center_frequency},
            sample_format=${sample_format},
            channel=${channel},
            layout=${layout},
        )

documentation: |-
    Plays a recording, or all those in a directory: SigMF, WAV, raw (cf32, cs16, cs8, cu8), File Meta,
    SDRangel, NumPy, MATLAB or HDF5, also compressed or in an archive.

    Stream: complex samples, with the tags rx_rate, rx_freq, rx_time and label.

    Labeled PDUs: the bursts, labeled by their annotations or their subdirectory, and detected with the
    model's settings if one is given.

    Sample Rate, Center Frequency, Sample Type: if set, they override the file's metadata.

    Channel: the channel to play, from 0. With -1, the first is played, with a warning if there are more.

    Layout: for an ambiguous file, real, interleaved or planar values, and bursts in rows or columns.

file_format: 1
