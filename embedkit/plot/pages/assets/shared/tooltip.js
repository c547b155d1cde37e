// The box that follows the pointer.

const tooltip = {
  box: document.getElementById("tooltip"),
  pointer: { x: 0, y: 0 },

  // `fields` are pairs of a name and a value. `picture` is an element to put above them.
  show(fields, picture = null) {
    this.box.replaceChildren(...(picture ? [picture] : []), ...fields.map(field));
    this.box.hidden = false;
    this.follow();
  },

  hide() {
    this.box.hidden = true;
  },

  follow() {
    const fit = (at, size, room) => (at + 14 + size < room ? at + 14 : Math.max(0, at - 14 - size));
    this.box.style.left = "0"; // near the right edge it would wrap before it is measured
    this.box.style.left = `${fit(this.pointer.x, this.box.offsetWidth, innerWidth)}px`;
    this.box.style.top = `${fit(this.pointer.y, this.box.offsetHeight, innerHeight)}px`;
  },

  track({ clientX, clientY }) {
    this.pointer = { x: clientX, y: clientY };
    if (!this.box.hidden) this.follow();
  },
};

addEventListener("pointermove", (event) => tooltip.track(event), true);
addEventListener("pointerdown", (event) => tooltip.track(event), true);
addEventListener("pointerdown", () => tooltip.hide(), true);
addEventListener("scroll", () => tooltip.hide());
