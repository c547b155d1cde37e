// The part of a map that shows: a window on a flat map, a camera on a solid one. Coordinates are in [-1, 1].

class FlatView {
  dragMode = "pan";
  tools = ["zoomIn2d", "zoomOut2d"];

  constructor() {
    this.reset();
  }

  reset() {
    this.window = { x: 0, y: 0, half: 1 };
  }

  read({ layout }) {
    const [[left, right], [bottom, top]] = [layout.xaxis.range, layout.yaxis.range];
    this.window = {
      x: (left + right) / 2,
      y: (bottom + top) / 2,
      half: Math.min(right - left, top - bottom) / 2,
    };
  }

  // Moves the window, if need be, so that it holds this point.
  reveal([x, y]) {
    const { window } = this;
    if (Math.max(Math.abs(x - window.x), Math.abs(y - window.y)) > window.half)
      this.window = { ...window, x, y };
  }

  layout(width, height, names) {
    const { x, y, half } = this.window;
    const axis = (middle, pixels) => {
      const reach = (half * pixels) / Math.min(width, height);
      return { range: [middle - reach, middle + reach], visible: false };
    };
    const annotations = annotationsOf(names, this.projection(null, width, height));
    return {
      xaxis: axis(x, width),
      yaxis: { ...axis(y, height), scaleanchor: "x" },
      annotations,
      selections: [],
    };
  }

  // A function from coordinates to pixels.
  projection(plot, width, height) {
    const { x: middleX, y: middleY, half } = this.window;
    const scale = Math.min(width, height) / (2 * half);
    return (x, y) => [width / 2 + (x - middleX) * scale, height / 2 - (y - middleY) * scale];
  }
}

class SolidView {
  dragMode = "turntable";
  tools = ["tableRotation", "pan3d"];

  constructor() {
    this.reset();
  }

  reset() {
    this.camera = {
      eye: { x: 1.4, y: 1.4, z: 0.85 },
      center: { x: 0, y: 0, z: 0 },
      up: { x: 0, y: 0, z: 1 },
    };
  }

  // The layout learns of a rotation late, or never if the drag ends outside the map. The scene always knows.
  read(plot) {
    this.camera = plot._fullLayout.scene._scene.getCamera();
    this.dragMode = plot._fullLayout.scene.dragmode;
  }

  reveal() {}

  layout(width, height, names) {
    const wall = () => ({
      range: [-1, 1],
      title: { text: "" },
      showticklabels: false,
      showspikes: false,
      zeroline: false,
      gridcolor: "#e4e4e4",
    });
    const annotations = annotationsOf(names.filter((name) => !name.from));
    const scene = {
      camera: this.camera,
      dragmode: this.dragMode,
      hovermode: false,
      aspectmode: "cube",
      annotations,
    };
    return { scene: { ...scene, xaxis: wall(), yaxis: wall(), zaxis: wall() } };
  }

  projection(plot, width, height) {
    const scene = plot?._fullLayout?.scene?._scene;
    if (!scene?.glplot) return () => [NaN, NaN];
    const { model, view, projection } = scene.glplot.cameraParams;
    const matrix = [view, model].reduce(
      (left, right) => left.multiply(new DOMMatrix([...right])),
      new DOMMatrix([...projection]),
    );
    const m = matrix.scale(...scene.dataScale).toFloat64Array();
    return (x, y, z) => {
      const along = (i) => m[i] * x + m[4 + i] * y + m[8 + i] * z + m[12 + i];
      return [((1 + along(0) / along(3)) * width) / 2, ((1 - along(1) / along(3)) * height) / 2];
    };
  }
}
