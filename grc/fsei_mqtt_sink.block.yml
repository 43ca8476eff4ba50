id: fsei_mqtt_sink
label: MQTT Sink
category: '[FSEI]/Identify'

parameters:
-   id: url
    label: Broker URL
    dtype: string
    default: mqtt://localhost
-   id: retain
    label: Retain Readings
    dtype: bool
    default: 'False'
    options: ['False', 'True']
    option_labels: ['No', 'Yes']
    hide: part
-   id: queue_size
    label: Queue Size
    dtype: int
    default: '10000'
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
    id: ids
    optional: true
-   domain: message
    id: events
    optional: true

asserts:
- ${ queue_size >= 1 }
- ${ n_sources >= 1 }

templates:
    imports: from gnuradio import fsei
    make: |-
        fsei.mqtt_sink(
            url=${url},
            retain=${retain},
            queue_size=${queue_size},
            n_sources=${n_sources},
        )

documentation: |-
    Publishes verdicts and events as JSON, and decoded readings under the stable name of their emitter.

    Broker URL: mqtt://HOST[:PORT][/PREFIX], or mqtts:// for TLS. The default prefix is fsei. Credentials
    come from the environment: FSEI_MQTT_USERNAME, FSEI_MQTT_PASSWORD, FSEI_MQTT_CA_FILE,
    FSEI_MQTT_CERT_FILE, FSEI_MQTT_KEY_FILE and FSEI_MQTT_KEY_PASSWORD.

    Retain Readings: the broker keeps the last readings for new subscribers.

    Queue Size: the number of verdicts and events that wait during an outage. Beyond it the oldest verdicts
    are dropped, and then the oldest events. The flowgraph never waits for the broker.

    Upstream Blocks: the number of connections to the two inputs, needed only if several blocks are from
    other modules. The block finishes when all of them have finished.

file_format: 1
