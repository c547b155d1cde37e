// Pointing, clicking and the wheel on a map, for a mouse and a finger alike.
//
// While a button is down, Plotly covers the whole window with an element of its own. So these listen on the
// window, and judge by position whether the pointer is over the map.

const CLICK_PIXELS = 5;
const DOUBLE_CLICK_MILLISECONDS = 400;

class Gestures {
  spot = null; // where the mouse is on the map
  press = null;
  lastClick = null;
  isChosen = false; // the map was clicked, and the mouse has not left it since
  released = Promise.resolve();
  resolveRelease = () => {};

  constructor(box, handlers) {
    Object.assign(this, { box, handlers });
    box.addEventListener("pointerdown", (event) => this.down(event), true);
    addEventListener("pointerdown", (event) => (this.isChosen &&= box.contains(event.target)), true);
    box.addEventListener("touchstart", (event) => this.swipe(event), { capture: true, passive: true });
    addEventListener("pointerup", (event) => this.up(event), true);
    addEventListener("pointercancel", () => this.release(), true);
    addEventListener("pointermove", (event) => this.move(event), true);
    // In the later phase, so that the map which the mouse has just left has had its say.
    addEventListener("pointermove", () => this.spot && !this.press && handlers.point(this.spot));
    document.documentElement.addEventListener("mouseleave", () => this.leave());
    box.addEventListener("wheel", (event) => this.wheel(event), { capture: true, passive: true });
  }

  spotOf(event) {
    const { left, top } = this.box.getBoundingClientRect();
    const [x, y] = [event.clientX - left - this.box.clientLeft, event.clientY - top - this.box.clientTop];
    const isInside = x >= 0 && y >= 0 && x <= this.box.clientWidth && y <= this.box.clientHeight;
    return isInside ? { x, y, isFinger: event.pointerType === "touch" } : null;
  }

  down(event) {
    if (event.button || event.target.closest(".modebar")) return;
    this.release();
    this.press = event;
    this.isChosen ||= event.pointerType !== "touch"; // a finger may only be passing
    this.released = new Promise((resolve) => (this.resolveRelease = resolve));
  }

  release() {
    this.press = null;
    setTimeout(this.resolveRelease); // after Plotly has ended its drag
  }

  up(event) {
    const press = this.press;
    if (!press) return;
    this.release();
    const isNear = (other) =>
      Math.hypot(event.clientX - other.clientX, event.clientY - other.clientY) <
      CLICK_PIXELS * (event.pointerType === "touch" ? 3 : 1);
    const spot = this.spotOf(event);
    if (!spot || !isNear(press)) return;
    this.isChosen = true;
    const last = this.lastClick;
    const isDouble = last && isNear(last) && press.timeStamp - last.timeStamp < DOUBLE_CLICK_MILLISECONDS;
    this.lastClick = isDouble ? null : event;
    if (isDouble) this.handlers.doubleClick();
    else this.handlers.click(spot);
  }

  move(event) {
    if (event.pointerType === "touch") return;
    if (this.press && !event.buttons) this.release(); // the button was let go outside the window
    if (this.press) return;
    const spot = this.spotOf(event);
    this.isChosen &&= spot !== null;
    const wasOver = this.spot !== null;
    this.spot = event.target.closest?.(".modebar") ? null : spot;
    if (wasOver && !this.spot) this.handlers.point(null);
  }

  leave() {
    this.spot = null;
    this.handlers.point(null);
  }

  // Maps that fill a phone's screen would leave nowhere to scroll by, so each must be tapped first.
  swipe(event) {
    if (this.handlers.yieldsToSwipe() && !this.isChosen) event.stopPropagation();
  }

  // On a long page the wheel scrolls past a map, unless the map was clicked or Ctrl is down.
  wheel(event) {
    const isLong = document.documentElement.scrollHeight > innerHeight;
    if (isLong && !this.isChosen && !event.ctrlKey) event.stopPropagation();
    else this.handlers.point(null);
  }
}
