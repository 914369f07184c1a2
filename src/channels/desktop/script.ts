import { SCREEN_FOLDER } from '../../environments/display.js';
import { quote } from '../command-fields.js';
import type { Point } from '../step-fields.js';
import type { DesktopPayload, DesktopStep } from './action.js';

// The steps run as one shell script, so they run at most once, like any command. The script prints `input`
// before each input, `done` after each step, `refused WHY` or `failed WHY` if it stops early, and finally
// `window TITLE`.

const BUTTONS = { left: 1, middle: 2, right: 3 };
const WHEEL = { up: 4, down: 5 };

/** Shell functions for the steps. There is no window manager, so these set the focus themselves. */
const FUNCTIONS = `export LC_ALL=C.UTF-8
shot() { gzip -1 <${SCREEN_FOLDER}/Xvfb_screen0 >"$shots/$1"; }
focused() { xdotool getwindowfocus getwindowname 2>/dev/null; }
windows() { xdotool search --onlyvisible --maxdepth 1 --name . 2>/dev/null; }
finish() { sleep 0.3; shot after; printf 'window %s\\n' "$(focused | tr '\\n' ' ')"; exit; }
stop() { echo "$*"; finish; }
x() { xdotool "$@" >&2 || stop failed xdotool could not do it; }
soon() { tries=0; until "$@"; do [ $((tries += 1)) -lt 200 ] || return 1; sleep 0.1; done; }
titled() { found=$(for id in $(windows); do [ "$(xdotool getwindowname "$id")" != "$1" ] || echo "$id"; done); [ -n "$found" ]; }
appeared() { found=$(for id in $(windows); do case " $before " in *" $id "*) ;; *) echo "$id" ;; esac; done | head -n 1); [ -n "$found" ]; }
guard() {
  [ -n "$(focused)" ] || { set -- "$1" $(windows); [ $# != 2 ] || xdotool windowfocus "$2"; }
  [ -z "$1" ] || [ "$(focused)" = "$1" ] || stop refused another window has the focus
}
keyboard() { guard "$1"; [ -n "$(focused)" ] || stop refused no window has the focus; echo input; }
pointer() {
  guard "$1"
  under=$(xdotool getmouselocation --shell | sed -n 's/^WINDOW=//p')
  name=$(xdotool getwindowname "$under" 2>/dev/null)
  [ -z "$1" ] || [ "$name" = "$1" ] || stop refused another window is under the pointer
  [ -z "$name" ] || [ "$name" = "$(focused)" ] || xdotool windowfocus "$under"
  echo input
}
xdotool getmouselocation >/dev/null || { echo failed the screen is gone, so pause and resume the environment; exit; }
mkdir -p "$shots"; shot before`;

const moveTo = ({ x, y }: Point): string => `x mousemove ${x} ${y}`;

function linesOf(step: DesktopStep, number: number, defaultWindow = ''): string[] {
  const window = quote(('window' in step && step.window) || defaultWindow);
  if ('launch' in step)
    return [
      `before=$(echo $(windows)); echo input; sh -c ${quote(step.launch)} >&2 </dev/null &`,
      'soon appeared || stop failed no window appeared',
      'sleep 0.2; x windowfocus "$found"',
    ];
  if ('focus' in step)
    return [
      `soon titled ${quote(step.focus)} || stop failed no window has that title`,
      'set -- $found; [ $# = 1 ] || stop refused several windows have that title',
      'x windowraise "$1" windowfocus "$1"',
    ];
  if ('click' in step)
    return [
      moveTo(step.click),
      `pointer ${window}`,
      `x click --repeat ${step.count} --delay 60 ${BUTTONS[step.button]}`,
    ];
  if ('type' in step) return [`keyboard ${window}`, `x type --delay 20 -- ${quote(step.type)}`];
  // Treat any output as a failure: for an unknown key, xdotool prints a warning but still exits with 0.
  if ('key' in step)
    return [
      `keyboard ${window}`,
      `[ -z "$(xdotool key --clearmodifiers ${step.key} 2>&1)" ] || stop failed there is no such key`,
    ];
  if ('scroll' in step)
    return step.scroll === 0
      ? []
      : [
          `pointer ${window}`,
          `x click --repeat ${Math.abs(step.scroll)} --delay 10 ${step.scroll < 0 ? WHEEL.up : WHEEL.down}`,
        ];
  if ('drag' in step)
    return [
      moveTo(step.drag.from),
      `pointer ${window}`,
      'x mousedown 1 sleep 0.1',
      moveTo(step.drag.to),
      'x sleep 0.1 mouseup 1',
    ];
  return 'wait' in step ? [`sleep ${step.wait / 1000}`] : [`shot ${number}`];
}

/**
 * The shell script that runs the steps. It saves screenshots in the folder `shots`, named `before`, `after`,
 * or by step number.
 */
export function scriptFor({ steps, window }: DesktopPayload, shots: string): string {
  // The pause lets a program react to an input, such as by opening a dialog, before the next step checks
  // which window has the focus.
  const body = steps.flatMap((step, at) => [...linesOf(step, at + 1, window), 'echo done; sleep 0.1']);
  return [`shots=${quote(shots)}`, FUNCTIONS, ...body, 'finish\n'].join('\n');
}
