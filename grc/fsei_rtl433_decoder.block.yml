id: fsei_rtl433_decoder
label: rtl_433 Decoder
category: '[FSEI]/Identify'

parameters:
-   id: arguments
    label: Arguments
    dtype: raw
    default: '[]'
-   id: sample_rate
    label: Sample Rate (Hz)
    dtype: real
    default: '0'
    hide: part
-   id: center_frequency
    label: Center Frequency (Hz)
    dtype: real
    default: '0'
    hide: part
-   id: program
    label: Program
    dtype: string
    default: rtl_433
    category: Advanced
    hide: part
-   id: timeout
    label: Timeout (s)
    dtype: real
    default: '5'
    category: Advanced
    hide: part
-   id: on_overload
    label: On Overload
    dtype: enum
    default: "'wait'"
    options: ["'wait'", "'drop'"]
    option_labels: [Wait, Drop]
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

outputs:
-   domain: message
    id: pdus

asserts:
- ${ sample_rate >= 0 }
- ${ timeout > 0 }
- ${ n_sources >= 1 }

templates:
    imports: from gnuradio import fsei
    make: |-
        fsei.rtl433_decoder(
            arguments=${arguments},
            sample_rate=${sample_rate},
            center_frequency=${center_frequency},
            program=${program},
            timeout=${timeout},
            on_overload=${on_overload},
            n_sources=${n_sources},
        )

documentation: |-
    Decodes each burst with the rtl_433 program (Debian's rtl-433), and adds claimed_id (model/id/channel) and
    decoded (the message's fields). Every burst passes, in order. Connect it between a detector and a classifier.

    Arguments: more arguments for rtl_433, as a list, such as ["-R", "19"]. Its configuration file is not read.

    Sample Rate, Center Frequency: for bursts without those keys; 0 means unknown.

    Timeout: the time after which an unresponsive rtl_433 is restarted.

    Upstream Blocks: the number of blocks connected to the input, needed only if several are from other
    modules. The block finishes when all of them have finished.

file_format: 1
