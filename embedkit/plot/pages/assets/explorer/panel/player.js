// The button and the slider that move a map through time.

const SECONDS_PER_FRAME = 0.6;
const LONGEST_PLAY_SECONDS = 15;

class Player {
  run = null;

  constructor(panel) {
    this.panel = panel;
    this.last = panel.paths.times.length - 1;
    this.button = element(
      "button",
      { onclick: () => (this.run ? this.stopAt(Math.floor(panel.moment)) : this.play()) },
      "Play",
    );
    this.slider = element("input", { type: "range", min: 0, max: this.last, ariaLabel: "Time" });
    this.slider.oninput = () => this.stopAt(this.slider.valueAsNumber);
    this.output = element("output");
    this.box = element("div", { className: "player bar" }, this.button, this.slider, this.output);
    this.setMoment(panel.paths.openingFrame);
  }

  setMoment(moment) {
    this.panel.moment = moment;
    this.slider.value = Math.floor(moment);
    this.output.textContent = this.panel.paths.times[Math.floor(moment)];
  }

  halt() {
    this.run = null;
    this.button.textContent = "Play";
  }

  stopAt(moment) {
    this.halt();
    this.setMoment(moment);
    return this.panel.draw();
  }

  async play() {
    const { panel, last } = this;
    const framesPerSecond = Math.max(1 / SECONDS_PER_FRAME, last / LONGEST_PLAY_SECONDS);
    const run = (this.run = { since: performance.now() });
    this.button.textContent = "Pause";
    for (let moment = panel.moment < last ? panel.moment : 0; this.run === run;) {
      if (moment >= last) return this.stopAt(last);
      this.setMoment(moment);
      await panel.draw();
      await new Promise(requestAnimationFrame);
      // Follow the clock, but slow down rather than leap when drawing cannot keep up.
      const now = performance.now();
      moment += Math.min(((now - run.since) / 1000) * framesPerSecond, Math.max(1, last / 40));
      run.since = now;
    }
  }
}
