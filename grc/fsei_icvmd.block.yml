id: fsei_icvmd
label: ICVMD
category: '[FSEI]/Detect'

parameters:
-   id: model_path
    label: Model (optional)
    dtype: file_open
    default: ''
-   id: output
    label: Output
    dtype: enum
    default: "'parts'"
    options: ["'parts'", "'modes'", "'signal'"]
    option_labels: [Parts, Modes, Cleaned Signal]
-   id: n_modes
    label: Modes per Side
    dtype: raw
    default: None
    hide: ${ 'part' if n_modes is None else 'none' }
-   id: alpha
    label: Alpha (1/cycles²)
    dtype: raw
    default: None
    hide: ${ 'part' if alpha is None else 'none' }
-   id: on_overload
    label: On Overload
    dtype: enum
    default: "'wait'"
    options: ["'wait'", "'drop'"]
    option_labels: [Wait, Drop]
-   id: ppm
    label: Oscillator Error (ppm)
    dtype: real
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

outputs:
-   domain: message
    id: pdus

asserts:
- ${ n_modes is None or min(n_modes if isinstance(n_modes, (tuple, list)) else [n_modes]) >= 1 }
- ${ alpha is None or min(alpha if isinstance(alpha, (tuple, list)) else [alpha]) > 0 }
- ${ n_sources >= 1 }

templates:
    imports: from gnuradio import fsei
    make: |-
        fsei.icvmd(
            model_path=${model_path},
            output=${output},
            n_modes=${n_modes},
            alpha=${alpha},
            on_overload=${on_overload},
            ppm=${ppm},
            n_sources=${n_sources},
        )

documentation: |-
    Integrated complex variational mode decomposition (VMD) of each complex PDU.

    Parts: the signal, feature, special and residual parts, concatenated, with shape and parts in the
    metadata. Give this block and the classifier the same icvmd-sat model, and the classifier skips its
    own decomposition.

    Modes: the modes concatenated, with shape and center_freqs (cycles per sample).

    Cleaned Signal: the signal part, as an ordinary PDU.

    Modes per Side, Alpha: one value, or (negative side, positive side). None is the model's, or else 5
    and 2000. A higher alpha gives narrower modes.

    Upstream Blocks: the number of blocks connected to the input, needed only if several are from other
    modules. The block finishes when all of them have finished.

file_format: 1
