"""The timeline's keys."""

from textual.binding import Binding

MOVING = (
    Binding("enter", "open", "open", id="open"),
    Binding("escape", "clear", "clear"),
    Binding("w,plus", "zoom(2)", "zoom", key_display="ws", id="zoom-in"),
    Binding("s,minus", "zoom(0.5)", show=False, id="zoom-out"),
    Binding("a,h,left", "pan(-1)", "pan", key_display="ad", id="pan-left"),
    Binding("d,l,right", "pan(1)", show=False, id="pan-right"),
    Binding("A,H,shift+left", "nudge(-1)", show=False, id="cursor-left"),
    Binding("D,L,shift+right", "nudge(1)", show=False, id="cursor-right"),
    Binding("g,home", "edge(0)", show=False, id="timeline-start"),
    Binding("G,end", "edge(1)", show=False, id="timeline-end"),
    Binding("k,up", "lane(-1)", show=False, id="lane-up"),
    Binding("j,down", "lane(1)", show=False, id="lane-down"),
    Binding("pageup", "lane(-10)", show=False, id="lanes-up"),
    Binding("pagedown", "lane(10)", show=False, id="lanes-down"),
    Binding("comma", "step(-1)", show=False, id="previous-task"),
    Binding("full_stop", "step(1)", "next", key_display=",.", id="next-task"),
)

FINDING = (
    Binding("n", "match(1)", "match", key_display="nN", id="next-match"),
    Binding("N", "match(-1)", show=False, id="previous-match"),
    Binding("slash", "search", "search", id="search"),
    Binding("left_square_bracket", "to_host", "launch", key_display="[]", id="to-host"),
    Binding("right_square_bracket", "to_device", show=False, id="to-device"),
)

ARRANGING = (
    Binding("m", "mark", "mark", id="mark"),
    Binding("space", "fold", "fold", id="fold"),
    Binding("f", "fit", "fit", id="fit"),
    Binding("equals_sign", "reset", "reset", id="reset-view"),
    Binding("colon", "go_to", "go to", id="go-to"),
    Binding("p", "pin", "pin", id="pin"),
    Binding("y", "copy", "copy", id="copy"),
)
