id: fsei_verdict_log
label: Verdict Log
category: '[FSEI]/Identify'

parameters:
-   id: path
    label: File (empty for stdout)
    dtype: file_save
    default: ''
-   id: n_sources
    label: Upstream Blocks
    dtype: int
    default: '1'
    category: Advanced
    hide: part

inputs:
-   domain: message
    id: ids
    optional: true
-   domain: message
    id: events
    optional: true

asserts:
- ${ n_sources >= 1 }

templates:
    imports: from gnuradio import fsei
    make: |-
        fsei.verdict_log(
            path=${path},
            n_sources=${n_sources},
        )

documentation: |-
    Appends each verdict to a file as one line of JSON, as `fsei identify --json` prints it, and the
    events among them. Without a file, it prints them.

    Upstream Blocks: the number of connections to the two inputs, needed only if several blocks are from
    other modules. The block finishes when all of them have finished.

file_format: 1
