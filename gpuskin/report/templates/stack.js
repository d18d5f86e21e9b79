// Maps, slices and cuts of one stack. They share one point, which a click in any of them moves.

const JUNCTION = {label: "junction", colour: "#ffd633", width: 2};
const MARK = {label: "mark", colour: "#ff3df2", edge: "#fff", radius: 4};
const GUIDE = {colour: "#ffffffb0", dash: [3, 4]}, GUIDE_SHADOW = {colour: "#00000050"};
const SHOWN_SLICE = {label: "slice shown", colour: "#7ee081", width: 1.2, dash: [8, 4]};
const FULL_WIDTH = 1180, HALF_WIDTH = 578;
// A mark shows in a cut if it lies within this share of the field from it.
const MARK_REACH = 0.02;
// The skin's surface may lie above the first slice. A cut has room for it up to this many µm.
const HEADROOM = 15, UNSCANNED = "#39455c";
const SHORTEST_BAR = 140;

class StackView {
  /** `scene` is from `stack_figures.scene`. With `unit` "px", depths are slices. */
  constructor({width, height, zStep, slices, maps, marks = []}, unit = "µm") {
    Object.assign(this, {width, height, zStep, marks, unit, x: width / 2, y: height / 2, slice: 0});
    this.maps = Object.fromEntries(
      Object.entries(maps).map(([name, map]) => [name, new Field(map, width, height)]));
    this.images = slices.map(src => Object.assign(new Image(), {src}));
    this.listeners = [];
    this.ready = Promise.all(this.images.map(image => new Promise(done => image.onload = done)));
    for (const box of document.querySelectorAll(".tools input[type=checkbox]")) {
      box.addEventListener("input", () => this.move({}));
    }
    this.move({});
  }

  /** Tell whether the checkbox `id` is ticked. It counts as ticked on a page that lacks it. */
  shows(id) { return document.getElementById(id)?.checked ?? true; }

  onMove(listener) { this.listeners.push(listener); }

  /** Change any of `x`, `y` and `slice`, and draw again with the next frame. */
  async move({x = this.x, y = this.y, slice = this.slice}) {
    this.x = clamp(x, 0, this.width);
    this.y = clamp(y, 0, this.height);
    this.slice = clamp(Math.round(slice), 0, this.images.length - 1);
    await this.ready;
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.listeners.forEach(listener => listener()));
  }

  /** Move to a place near the middle where `field` is known, and whose cuts show much of it. */
  moveOnto(field) {
    const {columns, rows} = field, inRow = new Float32Array(rows), inColumn = new Float32Array(columns);
    const known = range(field.values.length).filter(index => !Number.isNaN(field.values[index]))
      .map(index => [index % columns, Math.floor(index / columns)]);
    known.forEach(([column, row]) => { inRow[row] += 1 / columns; inColumn[column] += 1 / rows; });
    let best = {merit: -Infinity};
    for (const [column, row] of known) {
      const [x, y] = field.place(column, row);
      const merit = inRow[row] + inColumn[column] - Math.hypot(x / this.width - 0.5, y / this.height - 0.5);
      if (merit > best.merit) best = {merit, x, y};
    }
    this.move(best);
  }

  /**
   * Return the panel of a view from above. `drawImage(panel)` fills it whenever the point moves.
   * `legend` are the styles to name below it.
   */
  plan(id, drawImage, {marks = () => this.marks, legend = []} = {}) {
    const LONGEST = 430, scale = LONGEST / Math.max(this.width, this.height);
    const box = {left: 58, top: 10, width: scale * this.width, height: scale * this.height};
    const figure = new Figure(id, HALF_WIDTH, Math.max(box.height, SHORTEST_BAR) + (legend.length ? 80 : 54));
    const panel = new Panel(figure, box, [0, this.width], [0, this.height]);
    this.onMove(() => {
      figure.clear();
      drawImage(panel);
      if (this.shows("guides")) {
        for (const style of [GUIDE_SHADOW, GUIDE]) {
          panel.line([[0, this.y], [this.width, this.y]], style);
          panel.line([[this.x, 0], [this.x, this.height]], style);
        }
      }
      if (this.shows("overlays")) marks().forEach(({x, y}) => panel.dot(x, y, MARK));
      panel.axes(`x (${this.unit})`, `y (${this.unit})`);
      panel.scaleBar({unit: this.unit});
      if (this.shows("overlays")) figure.legend(legend, HALF_WIDTH / 2, figure.height - 12);
    });
    this.steer(figure, [panel], (_, x, y) => ({x, y}));
    figure.onKeys(() => ({...this.arrows("x", "y"), PageUp: this.stepper("slice", -1), PageDown: this.stepper("slice", 1)}));
    return panel;
  }

  /** Let a pointer in `panels` move the point, to `pointAt(index, across, down)`. */
  steer(figure, panels, pointAt) {
    let held = -1;
    figure.canvas.className = "steered";
    figure.onDrag((x, y, first) => {
      if (first) held = panels.findIndex(panel => panel.contains(x, y));
      if (held >= 0) this.move(pointAt(held, ...panels[held].toValues(x, y)));
    });
  }

  /** Return a function that takes one step along `axis`, which is "x", "y" or "slice". */
  stepper(axis, sign) {
    const step = axis === "slice" ? 1 : Math.max(this.width, this.height) / 100;
    return () => this.move({[axis]: this[axis] + sign * step});
  }

  /** Return the arrow keys' actions in a picture with these two axes. */
  arrows(across, down) {
    return {
      ArrowLeft: this.stepper(across, -1), ArrowRight: this.stepper(across, 1),
      ArrowUp: this.stepper(down, -1), ArrowDown: this.stepper(down, 1),
    };
  }

  /** Draw `field` in the colours of `scale`, and then call `decorate(panel)`. */
  map(id, field, scale, label, {downward = false, decorate = () => {}, legend} = {}) {
    const image = field.image(scale);
    this.plan(id, panel => {
      panel.image(image, UNKNOWN);
      const left = panel.left + panel.width + 16;
      panel.figure.colourBar(scale, label, left, panel.top, Math.max(panel.height, SHORTEST_BAR), downward);
      decorate(panel);
    }, {legend});
  }

  /** Draw a map of depths, and return its colour scale. */
  depthMap(id, field, decorate, legend) {
    const scale = colourScale("depth", field.low, Math.max(field.high, field.low + 1));
    this.map(id, field, scale, "µm below the first slice", {downward: true, decorate, legend});
    return scale;
  }

  /** Draw the point's slice. `layerAt(x, y, depth)` gives the index of one of `layers`, or null. */
  slices(id, layers, layerAt) {
    const OPACITY = 70, tints = layers.map(({colour}) => [...channels(colour), OPACITY]);
    let tinted = {};
    this.showsSlice = true;
    const near = () => this.marks.filter(({depth}) => Math.abs(depth / this.zStep - this.slice) <= 1);
    this.plan(id, panel => {
      const image = this.images[this.slice], depth = this.slice * this.zStep;
      const right = panel.left + panel.width + 8;
      panel.image(image);
      panel.figure.text(`${depth.toFixed(1)} µm`, right, panel.top + 8, {align: "left"});
      if (!layers.length || !this.shows("tint")) return;
      if (tinted.depth !== depth) {
        const pitch = this.width / image.width;
        const tint = (column, row) => tints[layerAt((column + 0.5) * pitch, (row + 0.5) * pitch, depth)];
        tinted = {depth, image: paint(image.width, image.height, tint)};
      }
      panel.image(tinted.image);
      layers.forEach(({label, colour}, index) => {
        const y = panel.top + 44 + 40 * index;
        panel.figure.line([[right, y], [right + 24, y]], {colour, width: 8});
        panel.figure.text(label, right, y + 15, {align: "left"});
      });
    }, {marks: near});
  }

  /** Return the vertical cut through the point along `axis`, "x" or "y". It is 3 pixels thick. */
  cutImage(axis) {
    const {width, height} = this.images[0], alongX = axis === "x";
    const [length, breadth] = alongX ? [width, height] : [height, width];
    const middle = Math.floor(breadth * (alongX ? this.y / this.height : this.x / this.width));
    const cut = new OffscreenCanvas(length, this.images.length), context = contextOf(cut);
    if (!alongX) context.setTransform(0, 1, 1, 0, 0, 0);
    [-1, 0, 1].forEach((offset, count) => {
      const at = clamp(middle + offset, 0, breadth - 1);
      context.globalAlpha = 1 / (count + 1);  // A running mean.
      this.images.forEach((image, slice) => alongX
        ? context.drawImage(image, 0, at, length, 1, 0, slice, length, 1)
        : context.drawImage(image, at, 0, 1, length, slice, 0, 1, length));
    });
    return cut;
  }

  /** Draw the two cuts through the point. Each of `lines` is a style with its `fields`. */
  cuts(id, lines = []) {
    const {unit} = this, drawn = lines.filter(({fields}) => fields.some(field => field.high >= -HEADROOM));
    const styles = [...drawn, ...(this.marks.length ? [MARK] : [])];
    const figure = new Figure(id, FULL_WIDTH, styles.length ? 300 : 274);
    let chosen = 0;  // The cut that the keys move in.
    const imaged = [-this.zStep / 2, (this.images.length - 0.5) * this.zStep];
    const highest = Math.min(...drawn.flatMap(({fields}) => fields.filter(one => !one.empty).map(one => one.low - 1)));
    const depths = [clamp(highest, -Math.max(HEADROOM, this.zStep), imaged[0]), imaged[1]];
    const cuts = [["x", "y", this.width, this.height], ["y", "x", this.height, this.width]];
    const panels = cuts.map(([, , length], index) => new Panel(
      figure, {left: 58 + index * (FULL_WIDTH - HALF_WIDTH), top: 26, width: 504, height: 204},
      [0, length], depths));

    const drawCut = ([along, across, length, breadth], panel) => {
      const place = this[across], SAMPLES = 400;
      const [, top] = panel.toFigure(0, imaged[0]);
      Object.assign(figure.context, {fillStyle: UNSCANNED}).fillRect(panel.left, panel.top, panel.width, top - panel.top);
      figure.context.drawImage(this.cutImage(along), panel.left, top, panel.width, panel.top + panel.height - top);
      if (this.shows("guides")) {
        panel.line(depths.map(depth => [this[along], depth]), GUIDE);
        if (this.showsSlice) panel.line([0, length].map(at => [at, this.slice * this.zStep]), SHOWN_SLICE);
      }
      if (this.shows("overlays")) {
        const positions = range(SAMPLES + 1).map(index => index * length / SAMPLES);
        for (const {fields, ...style} of drawn.toReversed()) {
          for (const field of fields) {
            const depthAt = at => along === "x" ? field.at(at, place) : field.at(place, at);
            panel.line(positions.map(at => [at, depthAt(at)]), style);
          }
        }
        this.marks.filter(mark => Math.abs(mark[across] - place) <= MARK_REACH * breadth)
          .forEach(mark => panel.dot(mark[along], mark.depth, MARK));
      }
      const hasKeys = figure.canvas.matches(":focus-visible") && panel === panels[chosen];
      const title = `${hasKeys ? "▸ " : ""}${along}z cut at ${across} = ${place.toFixed(0)} ${unit}`;
      panel.axes(`${along} (${unit})`, unit === "µm" ? "depth (µm)" : "slice", title);
      panel.scaleBar({unit, down: unit === "µm" ? depths[1] - depths[0] : 0});
    };
    this.onMove(() => {
      figure.clear();
      cuts.forEach((cut, index) => drawCut(cut, panels[index]));
      const named = [...this.shows("overlays") ? styles : [], ...this.showsSlice && this.shows("guides") ? [SHOWN_SLICE] : []];
      figure.legend(named, FULL_WIDTH / 2, figure.height - 12);
    });
    this.steer(figure, panels, (index, at, depth) => ({[cuts[chosen = index][0]]: at, slice: depth / this.zStep}));
    figure.onKeys(() => ({...this.arrows(cuts[chosen][0], "slice"), " ": () => { chosen = 1 - chosen; this.move({}); }}));
    figure.canvas.onfocus = figure.canvas.onblur = () => this.move({});
    figure.canvas.after(Object.assign(document.createElement("p"), {
      className: "note",
      textContent: "After a click or Tab, the arrow keys move along a picture's own axes. In the cuts, Space "
        + `goes to the other cut.${this.showsSlice ? " In a map or a slice, Page Up and Page Down change the slice." : ""}`,
    }));
  }
}

/** Plot each slice's shift and score, from `stack_figures.motion`. */
function drawMotion(id, {down, right, scores}) {
  const figure = new Figure(id, FULL_WIDTH, 260), slices = [-0.5, scores.length - 0.5];
  const box = left => ({left, top: 26, width: 504, height: 190});
  const series = values => values.map((value, slice) => [slice, value]);
  const shifts = [...down, ...right], [low, high] = [Math.min(...shifts), Math.max(...shifts)];
  const margin = Math.max(high - low, 10) / 20;
  const moved = new Panel(figure, box(58), slices, [high + margin, low - margin]);
  const styles = [
    {label: "down (dy)", colour: "#1c4f8f", width: 1.8}, {label: "right (dx)", colour: "#c8501e", width: 1.8},
  ];
  [down, right].forEach((values, index) => moved.line(series(values), styles[index]));
  moved.axes("slice", "moved since slice 0 (px)");
  figure.legend(styles, moved.left + moved.width / 2, 12);

  const matched = new Panel(figure, box(58 + FULL_WIDTH - HALF_WIDTH), slices, [1.03, -0.03]);
  const points = series(scores).slice(1);
  matched.line(points, {colour: "#444", width: 1.5});
  points.forEach(point => matched.dot(...point, {colour: "#444", radius: 1.6}));
  matched.axes("slice", "match with earlier slice");
}
