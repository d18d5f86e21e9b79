// Plots on a canvas: axes, lines, colour scales and legends. Labels are drawn into the canvas too,
// so that a saved figure has them.

const INK = "#1c2330", UNKNOWN = "#d5d8dc", FONT = "13.5px system-ui, sans-serif";
// Canvas pixels to a CSS pixel. Three are enough for print.
const OVERSAMPLING = 3;
// Evenly spaced stops of Matplotlib's viridis and magma, and of ColorBrewer's RdBu.
const COLOUR_MAPS = {
  depth: "fde725 bddf26 7ad151 44bf70 22a884 21918c 2a788e 355f8d 414487 482475 440154",
  share: "000004 140e36 3b0f70 641a80 8c2981 b73779 de4968 f7705c fe9f6d fecf92 fcfdbf",
  signed: "053061 2065ab 4393c3 90c4dd d1e5f0 f7f6f6 fddbc7 f3a481 d6604d b1182b 67001f",
};

// This keeps a canvas off the GPU. An emulated one, as on a remote desktop, is many times slower.
const contextOf = canvas => canvas.getContext("2d", {willReadFrequently: true});
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const channels = hex => hex.match(/\w\w/g).map(pair => parseInt(pair, 16));
const range = count => Array.from({length: count}, (_, index) => index);

/** Return at most about `most` round numbers from `from` to `to`. */
function ticks(from, to, most, leastStep = 0) {
  const [low, high] = [Math.min(from, to), Math.max(from, to)];
  const step = Math.max(roundBelow(2 * (high - low) / most), leastStep);
  const first = Math.ceil(low / step - 1e-9), last = Math.floor(high / step + 1e-9);
  if (last <= first && step > leastStep) return ticks(from, to, 2 * most, leastStep);
  return range(last - first + 1).map(index => +((first + index) * step).toPrecision(9));
}

/** Return a function from a value to its red, green and blue. It has `low` and `high`. */
function colourScale(name, low, high) {
  const stops = COLOUR_MAPS[name].split(" ").map(channels), last = stops.length - 1;
  const colour = value => {
    const place = clamp((value - low) / (high - low), 0, 1) * last;
    const index = Math.min(Math.floor(place), last - 1), share = place - index;
    return stops[index].map((channel, c) => channel + share * (stops[index + 1][c] - channel));
  };
  return Object.assign(colour, {low, high});
}

function imageOf(pixels) {
  const image = new OffscreenCanvas(pixels.width, pixels.height);
  contextOf(image).putImageData(pixels, 0, 0);
  return image;
}

/** Return an image whose pixels `colourAt(column, row)` gives as RGB or RGBA, or as null for clear. */
function paint(columns, rows, colourAt) {
  const pixels = new ImageData(columns, rows);
  for (let row = 0, at = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++, at += 4) {
      const colour = colourAt(column, row);
      if (!colour) continue;
      pixels.data[at + 3] = 255;
      pixels.data.set(colour, at);
    }
  }
  return imageOf(pixels);
}

/** A map from `script_map`, spread over `width` and `height`. NaN is unknown. */
class Field {
  constructor({columns, step, levels}, width, height) {
    const stored = new Int16Array(Uint8Array.from(atob(levels), byte => byte.charCodeAt(0)).buffer);
    this.values = Float32Array.from(stored, level => level === -32768 ? NaN : level * step);
    Object.assign(this, {columns, rows: stored.length / columns, width, height});
    const known = this.values.filter(Number.isFinite).sort();
    [this.empty, this.low, this.high] = [!known.length, known[0], known.at(-1)];
  }

  sample(column, row) { return this.values[row * this.columns + column]; }

  /** Return the x and y of a sample's centre. */
  place(column, row) {
    return [(column + 0.5) * this.width / this.columns, (row + 0.5) * this.height / this.rows];
  }

  /** Interpolate linearly. Next to an unknown sample, return the nearest sample instead. */
  at(x, y) {
    const column = clamp(x / this.width * this.columns - 0.5, 0, this.columns - 1);
    const row = clamp(y / this.height * this.rows - 0.5, 0, this.rows - 1);
    const along = line => {
      const left = this.sample(Math.floor(column), line);
      return left + column % 1 * (this.sample(Math.ceil(column), line) - left);
    };
    const top = along(Math.floor(row)), value = top + row % 1 * (along(Math.ceil(row)) - top);
    return Number.isNaN(value) ? this.sample(Math.round(column), Math.round(row)) : value;
  }

  /** Return a copy that is unknown wherever `mask`, a field on the same grid, is 0. */
  within(mask) {
    const values = this.values.map((value, index) => mask.values[index] ? value : NaN);
    return Object.assign(Object.create(Field.prototype), this, {values});
  }

  image(scale) {
    return paint(this.columns, this.rows, (column, row) => {
      const value = this.sample(column, row);
      return Number.isNaN(value) ? null : scale(value);
    });
  }
}

/** A canvas, in units that are the page's pixels when it is shown at full size. */
class Figure {
  constructor(id, width, height) {
    this.canvas = document.getElementById(id);
    Object.assign(this.canvas, {width: OVERSAMPLING * width, height: OVERSAMPLING * height});
    Object.assign(this, {width, height, context: contextOf(this.canvas)});
    this.canvas.style.width = `${width}px`;
    this.context.scale(OVERSAMPLING, OVERSAMPLING);
    this.clear();
  }

  clear() {
    this.context.fillStyle = "#fff";
    this.context.fillRect(0, 0, this.width, this.height);
  }

  text(text, x, y, {align = "center", upright = false, colour = INK} = {}) {
    const {context} = this;
    context.save();
    Object.assign(context, {font: FONT, fillStyle: colour, textAlign: align, textBaseline: "middle"});
    context.translate(x, y);
    if (upright) context.rotate(-Math.PI / 2);
    context.fillText(text, 0, 0);
    context.restore();
  }

  /** Join `points`, with a gap at each that is unknown. */
  line(points, {colour = INK, width = 1, dash = []} = {}) {
    const {context} = this;
    context.save();
    Object.assign(context, {strokeStyle: colour, lineWidth: width, lineJoin: "round"});
    context.setLineDash(dash);
    context.beginPath();
    points.forEach(([x, y], index) => {
      if (Number.isNaN(points[index - 1]?.[1])) context.moveTo(x, y);
      else context.lineTo(x, y);  // A canvas ignores a point that is NaN.
    });
    context.stroke();
    context.restore();
  }

  dot(x, y, {colour, radius, edge = colour, filled = true}) {
    const {context} = this;
    context.save();
    Object.assign(context, {fillStyle: colour, strokeStyle: edge, lineWidth: 1.2});
    context.beginPath();
    context.arc(x, y, radius, 0, 2 * Math.PI);
    if (filled) context.fill();
    context.stroke();
    context.restore();
  }

  /** Name each style, of a line, a dot or a `swatch` image, in a row centred on `x` and `y`. */
  legend(styles, x, y) {
    const SWATCH = 30, GAP = 22;
    this.context.font = FONT;
    const widths = styles.map(({label}) => SWATCH + this.context.measureText(label).width + GAP);
    x -= (widths.reduce((sum, width) => sum + width, 0) - GAP) / 2;
    styles.forEach((style, index) => {
      if (style.swatch) this.context.drawImage(style.swatch, x + 8, y - 8, 16, 16);
      else if (style.radius) this.dot(x + SWATCH - 12, y, style);
      else this.line([[x, y], [x + SWATCH - 6, y]], {...style, width: 2.5});
      this.text(style.label, x + SWATCH, y, {align: "left"});
      x += widths[index];
    });
  }

  /** Draw `scale` upright, with its low end at the top if it is `downward`. */
  colourBar(scale, label, left, top, height, downward = false) {
    const ends = downward ? [scale.low, scale.high] : [scale.high, scale.low], STEPS = 128;
    const bar = new Panel(this, {left, top, width: 14, height}, [0, 1], ends);
    bar.image(paint(1, STEPS, (_, row) => scale(ends[0] + (ends[1] - ends[0]) * row / (STEPS - 1))));
    bar.frame();
    for (const tick of ticks(...ends, 8)) {
      const [x, y] = bar.toFigure(1, tick);
      this.line([[x, y], [x + 4, y]]);
      this.text(tick, x + 7, y, {align: "left"});
    }
    this.text(label, left + 62, top + height / 2, {upright: true});
  }

  /** Let the canvas take the focus. `actions()` gives a function for each key that does something. */
  onKeys(actions) {
    Object.assign(this.canvas, {tabIndex: 0}).onkeydown = event => {
      const action = actions()[event.key];
      if (!action || event.altKey || event.ctrlKey || event.metaKey) return;  // Alt+Left is Back.
      event.preventDefault();
      action();
    };
  }

  /** Call `act(x, y, first)` while a pointer is pressed. `first` is true as it goes down. */
  onDrag(act) {
    const {canvas} = this;
    const tell = (event, first) => {
      const box = canvas.getBoundingClientRect(), scale = this.width / box.width;
      act((event.clientX - box.left) * scale, (event.clientY - box.top) * scale, first);
    };
    canvas.onpointerdown = event => {
      if (event.button) return;
      canvas.setPointerCapture(event.pointerId);
      tell(event, true);
    };
    canvas.onpointermove = event => canvas.hasPointerCapture(event.pointerId) && tell(event, false);
  }
}

/** A box in a figure, with the values at its left and right, and at its top and bottom. */
class Panel {
  constructor(figure, box, across, down) { Object.assign(this, {figure, across, down}, box); }

  toFigure(x, y) {
    const share = (value, [from, to]) => (value - from) / (to - from);
    return [this.left + this.width * share(x, this.across), this.top + this.height * share(y, this.down)];
  }

  toValues(x, y) {
    const value = (share, [from, to]) => from + clamp(share, 0, 1) * (to - from);
    return [value((x - this.left) / this.width, this.across), value((y - this.top) / this.height, this.down)];
  }

  contains(x, y) {
    return x >= this.left && x <= this.left + this.width && y >= this.top && y <= this.top + this.height;
  }

  /** Run `draw`, and keep what it draws inside the box. */
  clipped(draw) {
    const {context} = this.figure;
    context.save();
    context.beginPath();
    context.rect(this.left, this.top, this.width, this.height);
    context.clip();
    draw(context);
    context.restore();
  }

  image(source, background) {
    const {context} = this.figure, box = [this.left, this.top, this.width, this.height];
    if (background) Object.assign(context, {fillStyle: background}).fillRect(...box);
    context.drawImage(source, ...box);
  }

  line(points, style) {
    this.clipped(() => this.figure.line(points.map(point => this.toFigure(...point)), style));
  }

  dot(x, y, style) { this.clipped(() => this.figure.dot(...this.toFigure(x, y), style)); }

  frame() {
    Object.assign(this.figure.context, {strokeStyle: INK, lineWidth: 1})
      .strokeRect(this.left, this.top, this.width, this.height);
  }

  /** Draw the ticks and the label below the box. An axis of slices has whole numbers only. */
  xAxis(label) {
    const {figure, left, width} = this, bottom = this.top + this.height;
    for (const tick of ticks(...this.across, Math.max(width / 60, 2), +(label === "slice"))) {
      const [x] = this.toFigure(tick, 0);
      figure.line([[x, bottom], [x, bottom + 4]]);
      figure.text(tick, x, bottom + 14);
    }
    figure.text(label, left + width / 2, bottom + 32);
  }

  axes(xLabel, yLabel, title = "") {
    const {figure, left, top, width, height} = this;
    this.frame();
    this.xAxis(xLabel);
    for (const tick of ticks(...this.down, clamp(height / 30, 2, 7), +(yLabel === "slice"))) {
      const [, y] = this.toFigure(0, tick);
      figure.line([[left - 4, y], [left, y]]);
      figure.text(tick, left - 7, y, {align: "right"});
    }
    figure.text(yLabel, left - 46, top + height / 2, {upright: true});
    figure.text(title, left + width / 2, top - 12);
  }

  scaleBar(options) {
    this.clipped(context => {
      context.translate(this.left, this.top);
      scaleBar(context, this.width, this.height, this.across[1] - this.across[0], options);
    });
  }
}
