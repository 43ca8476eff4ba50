id: fsei_rotation_sink
label: Rotation Sink
category: '[FSEI]/Record'

parameters:
-   id: directory
    label: Folder
    dtype: dir_select
    default: ''
-   id: label
    label: Label
    dtype: string
    default: ''
-   id: n_sources
    label: Foreign Sources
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
        fsei.rotation_sink(
            directory=${directory},
            label=${label},
            n_sources=${n_sources},
        )
    callbacks:
    - set_label(${label})

documentation: |-
    Writes complex PDUs to labelled SigMF recordings, each also turned by 90, 180 and 270 degrees. The
    copies name their source, so that no split separates them.

    Label: the emitter's name, for PDUs that have no label of their own. It can change while running.

    No file is overwritten, and a kill loses less than a second of bursts.

    Foreign Sources: how many blocks from other modules feed this one. It ends when all of them have.

file_format: 1
