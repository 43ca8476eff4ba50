id: fsei_claim_matcher
label: Claim Matcher
category: '[FSEI]/Identify'

parameters:
-   id: timeout
    label: Timeout (s)
    dtype: real
    default: '2'
-   id: tolerance
    label: Tolerance (s)
    dtype: real
    default: '0.05'
-   id: id_key
    label: ID Key
    dtype: string
    default: ''
    hide: part
-   id: time_zone
    label: Time Zone
    dtype: string
    default: ''
    hide: part
-   id: sample_rate
    label: Sample Rate (Hz)
    dtype: real
    default: '0'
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
-   domain: message
    id: claims
    optional: true

outputs:
-   domain: message
    id: pdus

asserts:
- ${ timeout >= 0 }
- ${ tolerance >= 0 }
- ${ sample_rate >= 0 }
- ${ n_sources >= 1 }

templates:
    imports: from gnuradio import fsei
    make: |-
        fsei.claim_matcher(
            timeout=${timeout},
            tolerance=${tolerance},
            id_key=${id_key},
            time_zone=${time_zone},
            sample_rate=${sample_rate},
            on_overload=${on_overload},
            n_sources=${n_sources},
        )

documentation: |-
    Joins any decoder's messages on claims to the bursts on pdus by time, and adds claimed_id and decoded.
    A claim is a dictionary, a PDU's metadata, or a JSON line in a symbol or a u8 PDU. Its time is rx_time,
    start_sample, time, or else its arrival. A claim that fits two bursts equally is given to neither.

    Timeout: the time for which each burst waits for its claims.

    Tolerance: the maximum distance from a claim's time to its burst.

    ID Key: the key of the id. If empty: claimed_id, or else model, id and channel.

    Time Zone: of dates without an offset, such as UTC or Europe/Berlin. If empty, the local one.

    Sample Rate: for bursts without that key; 0 means unknown.

    Upstream Blocks: the number of blocks connected to pdus, needed only if several are from other modules.

file_format: 1
