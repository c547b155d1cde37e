// The legend and the player under a map.

const SECONDS_PER_FRAME = 0.6;
const LONGEST_PLAY_SECONDS = 15;

function swatch(style) {
  return element("span", { className: "swatch", style });
}

function legendOf(panel) {
  const { palette, reference, novel, codes } = panel.data;
  const legend = element("div", { className: "legend" });
  if (palette.name) legend.append(element("b", {}, palette.name));
  const buttons = Object.entries(palette.legend ?? {}).map(([code, label]) => {
    const properties = { title: "Click to show only this, and again to show all; shift-click to add or remove" };
    const button = element("button", properties, swatch(`background: ${palette.colors[code]}`), label);
    button.value = code;
    button.onclick = (event) => {
      panel.choose(Number(code), event.shiftKey);
      for (const other of buttons) other.ariaPressed = !panel.chosen.size || panel.chosen.has(Number(other.value));
    };
    return button;
  });
  legend.append(...buttons);
  if (palette.unlisted) legend.append(`and ${palette.unlisted.toLocaleString("en")} rarer`);
  const note = (style, text) => legend.append(element("span", {}, swatch(style), text));
  if (palette.limits) {
    const [first, last] = palette.limits;
    const digits = 3 + Math.max(0, Math.ceil(Math.log10(Math.max(-first, last) / (last - first))));
    const [low, high] = palette.ends ?? palette.limits.map((limit) => String(Number(limit.toPrecision(digits))));
    const style = `background: linear-gradient(to right, ${palette.colors.slice(0, -1)})`;
    legend.append(element("span", {}, `${low} `, element("span", { className: "ramp", style }), ` ${high}`));
    if (codes.includes(palette.colors.length - 1)) note(`background: ${palette.colors.at(-1)}`, "(missing)");
  }
  if (reference[0].length) note(`background: ${palette.grey}`, "reference");
  if (novel) note(`border: 1.5px solid ${palette.ring}`, `novel (${novel.reduce((a, b) => a + b, 0).toLocaleString("en")})`);
  return legend;
}

function playerOf(panel) {
  const { labels } = panel.data.time;
  const last = labels.length - 1;
  const framesPerSecond = Math.max(1 / SECONDS_PER_FRAME, last / LONGEST_PLAY_SECONDS);
  const button = element("button", {}, "Play");
  const slider = element("input", { type: "range", min: 0, max: last, value: panel.moment, ariaLabel: "Time" });
  const output = element("output", {}, labels[panel.moment]);
  let playing = null;

  function seek(moment) {
    panel.moment = moment;
    slider.value = Math.floor(moment);
    output.textContent = labels[Math.floor(moment)];
    return panel.draw();
  }

  function stop(moment) {
    playing = null;
    button.textContent = "Play";
    return seek(moment);
  }

  async function play() {
    const run = (playing = { from: panel.moment < last ? panel.moment : 0, since: performance.now() });
    button.textContent = "Pause";
    for (let moment = run.from; playing === run; ) {
      await (moment < last ? seek(moment) : stop(last));
      await new Promise(requestAnimationFrame);
      // Follow the clock, but slow down rather than leap when drawing cannot keep up.
      const now = performance.now();
      moment += Math.min(((now - run.since) / 1000) * framesPerSecond, Math.max(1, last / 40));
      run.since = now;
    }
  }

  button.onclick = () => (playing ? stop(Math.floor(panel.moment)) : play());
  slider.oninput = () => stop(slider.valueAsNumber);
  return element("div", { className: "player" }, button, slider, output);
}
