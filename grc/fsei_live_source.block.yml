id: fsei_live_source
label: Live Source
category: '[FSEI]/Record'

parameters:
-   id: source
    label: Source
    dtype: string
    default: rtl_tcp://127.0.0.1:1234
-   id: sample_rate
    label: Sample Rate (S/s)
    dtype: real
    default: samp_rate
-   id: center_frequency
    label: Center Frequency (Hz)
    dtype: real
    default: 433.92e6
-   id: sample_format
    label: Sample Type (pipe)
    dtype: string
    default: ''
    hide: part
-   id: gain
    label: Gain (dB)
    dtype: raw
    default: '20'

outputs:
-   domain: stream
    dtype: complex

asserts:
- ${ len(source) > 0 }
- ${ sample_rate >= 0 }

templates:
    imports: from gnuradio import fsei
    make: |-
        fsei.live_source(
            source=${source},
            sample_rate=${sample_rate},
            center_frequency=${center_frequency},
            sample_format=${sample_format},
            gain=${gain},
        )

documentation: |-
    Produces the samples of a radio or a pipe. It reads ahead, reconnects to a lost radio, and reopens a FIFO
    whose writer has left. The tags rx_rate and rx_freq mark the start and each gap.

    Source: rtl_tcp://HOST:PORT, soapy:ARGS (such as soapy:driver=rtlsdr), the path of a FIFO, or - for
    standard input. Soapy needs SoapySDR's Python module.

    Sample Rate, Center Frequency: a radio is tuned to them. For a pipe they describe the samples, and a
    frequency of 0 means unknown.

    Sample Type: cu8, cs8, cs16 or cf32. Only a pipe needs it.

    Gain: a radio's gain, or None for automatic gain control, which distorts the start of a burst.

file_format: 1
