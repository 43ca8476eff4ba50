id: fsei_cutmix_sink
label: CutMix Sink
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
-   id: copies
    label: Mixtures per Burst
    dtype: int
    default: '1'
-   id: seed
    label: Seed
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

asserts:
- ${ len(directory) > 0 }
- ${ label.strip().lower() != 'unknown' }
- ${ n_sources >= 1 }
- ${ 1 <= copies <= 100 }
- ${ seed >= 0 }

templates:
    imports: from gnuradio import fsei
    make: |-
        fsei.cutmix_sink(
            directory=${directory},
            label=${label},
            copies=${copies},
            seed=${seed},
            n_sources=${n_sources},
        )
    callbacks:
    - set_label(${label})

documentation: |-
    Writes complex PDUs to labeled SigMF recordings, and mixtures in which a span is replaced by samples
    of an earlier burst. A mixture keeps both labels, their weight and both sources.

    Label: the emitter's name, for PDUs that have no label of their own. It can change while running.

    No file is overwritten, and killing the process loses less than one second of bursts.

    Upstream Blocks: the number of blocks connected to the input, needed only if several are from other
    modules. The block finishes when all of them have finished.

file_format: 1
