id: fsei_zeromq_sink
label: ZeroMQ Burst Sink
category: '[FSEI]/Identify'

parameters:
-   id: address
    label: Address
    dtype: string
    default: tcp://127.0.0.1:5578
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
- ${ n_sources >= 1 }

templates:
    imports: from gnuradio import fsei
    make: |-
        fsei.zeromq_sink(
            address=${address},
            n_sources=${n_sources},
        )

documentation: |-
    Sends each burst to the ZMQ PULL Message Source that is bound to the address. Unlike ZMQ PUSH Message
    Sink, it waits for a receiver that is absent or slow, and finishes only when it has sent every burst.

    Upstream Blocks: the number of blocks connected to the input, needed only if several are from other
    modules. The block finishes when all of them have finished.

file_format: 1
