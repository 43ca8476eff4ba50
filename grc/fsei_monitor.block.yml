id: fsei_monitor
label: Emitter Monitor
category: '[FSEI]/Identify'
flags: [show_id, python]

parameters:
-   id: gui_hint
    label: GUI Hint
    dtype: gui_hint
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
-   domain: message
    id: events
    optional: true

outputs:
-   domain: message
    id: control
    optional: true

asserts:
- ${ n_sources >= 1 }

templates:
    imports: from gnuradio import fsei
    make: |-
        <%
            win = 'self._%s_win' % id
        %>\
        fsei.monitor(n_sources=${n_sources})
        ${win} = self.${id}.qwidget()
        ${gui_hint() % win}

documentation: |-
    A Qt table of the active emitters: each emitter's count of bursts, and the time, confidence, SNR, ID
    and readings of its last. Below them, shaded, are the clusters of unknown bursts, and the other unknown
    bursts by reason. The events are listed under the table.

    Connect control to the classifier or identifier, and the button names the selected cluster or emitter.

    Upstream Blocks: the number of connections to the two inputs, needed only if several blocks are from
    other modules. The block finishes when all of them have finished.

file_format: 1
