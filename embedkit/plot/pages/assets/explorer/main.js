// Builds the page from its data.

function gestureHint({ panels }) {
  const [hasTime, isFlat] = [
    panels.some(({ time }) => time),
    panels.some(({ points }) => points.length === 2),
  ];
  const pin = hasTime && panels.length === 1 ? "follow its unit" : "pin it";
  const drag = `drag to ${isFlat ? "move" : "rotate"}`;
  if (matchMedia("(hover: none)").matches)
    return `Tap a point to ${pin} · ${panels.length > 1 ? "then " : ""}${drag} · double-tap to reset`;
  const isLong = document.documentElement.scrollHeight > innerHeight;
  const parts = [
    `Click a point to ${pin}`,
    drag,
    `${isLong ? "click a map, then " : ""}turn the wheel to zoom`,
    "double-click to reset",
  ];
  return [...parts, ...(isFlat ? ["Lasso selects a region"] : [])].join(" · ");
}

const page = JSON.parse(document.getElementById("data").textContent, unpack);
const sidebar = new Sidebar(document.querySelector("aside"));
const foci = new Map(page.panels.map(({ link }) => [link, new Focus(() => sidebar.refocus())]));
document.querySelector(".hint").textContent = gestureHint(page);

sidebar.panels = Array.from(document.querySelectorAll("figure"), (figure, i) => {
  const panel = new Panel(figure, page.panels[i], page, foci.get(page.panels[i].link));
  for (const type of ["pointerdown", "focusin"])
    figure.addEventListener(type, () => sidebar.follow(panel), true);
  return panel;
});
sidebar.follow(
  sidebar.panels.find(({ data }) => data.findings.some(({ rows }) => rows.length)) ?? sidebar.panels[0],
);

for (const panel of sidebar.panels) {
  await panel.redraw();
  await new Promise((resolve) => setTimeout(resolve)); // lets the finished maps show
}
document.body.dataset.ready = "true";
