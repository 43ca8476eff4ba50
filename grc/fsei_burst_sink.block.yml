id: fsei_burst_sink
label: Burst Sink
category: '[FSEI]/Record'

parameters:
-   id: directory
    label: Directory
    dtype: dir_select
    default: ''
-   id: label
    label: Label
    dtype: string
    default: ''
-   id: n_sources
    label: Upstream Blocks
    dtype: int
    default: '1'
    category: Advanced
    hide: part

inputs:
-   domain: message
    id: pdus

asserts:
- ${ len(directory) > 0 }
- ${ label.strip().lower() != 'unknown' }
- ${ n_sources >= 1 }

templates:
    imports: from gnuradio import fsei
    make: |-
        fsei.burst_sink(
            directory=${directory},
            label=${label},
            n_sources=${n_sources},
        )
    callbacks:
    - set_label(${label})

documentation: |-
    Writes complex PDUs to labeled SigMF recordings, which `fsei train DIRECTORY` reads.

    Label: the emitter's name, for PDUs that have no label of their own. It can change while running.
    If it is empty, the name that an upstream classifier gave to a burst applies.

    No file is overwritten, and killing the process loses less than one second of bursts.

    Upstream Blocks: the number of blocks connected to the input, needed only if several are from other
    modules. The block finishes when all of them have finished.

file_format: 1
