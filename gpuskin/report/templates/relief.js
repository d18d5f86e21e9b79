// A surface in three dimensions, which a drag or the arrow keys turn. It needs no WebGL, which remote desktops often
// lack. The projection is parallel.

/** Pixels with a depth buffer. */
class Raster {
  constructor(width, height) {
    this.pixels = new ImageData(width, height);
    this.nearest = new Float32Array(width * height).fill(-Infinity);
  }

  /** Fill a triangle, and blend its corners' colours. One with an unknown corner is left out. */
  triangle(a, b, c) {
    const {width, height, data} = this.pixels;
    const area = (b.x - a.x) * (c.y - a.y) - (c.x - a.x) * (b.y - a.y);
    if (!area) return;
    const left = Math.max(Math.ceil(Math.min(a.x, b.x, c.x)), 0), right = Math.min(Math.max(a.x, b.x, c.x), width - 1);
    const top = Math.max(Math.ceil(Math.min(a.y, b.y, c.y)), 0), bottom = Math.min(Math.max(a.y, b.y, c.y), height - 1);
    for (let y = top; y <= bottom; y++) {
      for (let x = left; x <= right; x++) {
        const ofB = ((x - a.x) * (c.y - a.y) - (c.x - a.x) * (y - a.y)) / area;
        const ofC = ((b.x - a.x) * (y - a.y) - (x - a.x) * (b.y - a.y)) / area;
        const ofA = 1 - ofB - ofC, at = y * width + x, near = ofA * a.near + ofB * b.near + ofC * c.near;
        if (ofA < -1e-9 || ofB < -1e-9 || ofC < -1e-9 || near <= this.nearest[at]) continue;
        this.nearest[at] = near;
        for (let i = 0; i < 3; i++) data[4 * at + i] = ofA * a.colour[i] + ofB * b.colour[i] + ofC * c.colour[i];
        data[4 * at + 3] = 255;
      }
    }
  }

  image() { return imageOf(this.pixels); }
}

/** Draw the depths of `field`, coloured by `scale` of `colours`, a field on the same grid. */
function drawRelief(id, field, scale, label, {colours = field} = {}) {
  const figure = new Figure(id, HALF_WIDTH, 484), {context} = figure;
  const SIZE = 300, TALL = 0.3, CENTRE = [255, 245], LIGHT = [-0.35, 0.45, 0.82], GRID = {colour: "#c9ced6"};
  const longest = Math.max(field.width, field.height);
  const [top, bottom] = [field.low, Math.max(field.high, field.low + 10)];
  let [turn, rise] = [-0.45, 0.68];

  /** Return a point as right, towards the viewer and up, in units of the longest side. */
  function turned(x, y, depth) {
    const [u, v] = [(x - field.width / 2) / longest, (y - field.height / 2) / longest];
    const [cos, sin] = [Math.cos(turn), Math.sin(turn)];
    return [u * cos + v * sin, v * cos - u * sin, TALL * (0.5 - (depth - top) / (bottom - top))];
  }
  const onScreen = ([right, near, up]) =>
    [CENTRE[0] + SIZE * right, CENTRE[1] + SIZE * (near * Math.sin(rise) - up * Math.cos(rise))];
  const project = (...point) => onScreen(turned(...point));

  // Light falls from one side of the field, so each sample's colour is the same from every view.
  const lit = Array.from(field.values, (depth, index) => {
    const [x, y] = field.place(index % field.columns, Math.floor(index / field.columns));
    const step = field.width / field.columns, steepness = TALL * longest / (bottom - top) / (2 * step);
    const gradient = [field.at(x + step, y) - field.at(x - step, y), field.at(x, y + step) - field.at(x, y - step)];
    const normal = [...gradient.map(change => steepness * change || 0), 1];
    const facing = normal.reduce((sum, value, i) => sum + value * LIGHT[i], 0) / Math.hypot(...normal);
    const value = colours.values[index], unlit = Number.isNaN(value) ? channels(UNKNOWN) : scale(value);
    return {point: [x, y, depth], colour: unlit.map(channel => channel * (0.72 + 0.32 * facing))};
  });

  function drawSurface(sharpness) {
    const raster = new Raster(sharpness * figure.width, sharpness * figure.height), {columns} = field;
    const vertices = lit.map(({point, colour}) => {
      const position = turned(...point), [x, y] = onScreen(position);
      const near = position[1] * Math.cos(rise) + position[2] * Math.sin(rise);
      return {x: sharpness * x, y: sharpness * y, near, colour};
    });
    for (let index = 0; index + columns < vertices.length; index++) {
      if (index % columns === columns - 1) continue;
      const right = vertices[index + 1], below = vertices[index + columns];
      raster.triangle(vertices[index], right, below);
      raster.triangle(vertices[index + columns + 1], right, below);
    }
    context.drawImage(raster.image(), 0, 0, figure.width, figure.height);
  }

  /** Draw the floor's lines across one axis, and label it on the nearer edge. */
  function drawFloor(name, length, breadth, point) {
    const nearer = turned(...point(0, breadth), bottom)[1] > turned(...point(0, 0), bottom)[1];
    const [edge, outward] = nearer ? [breadth, longest] : [0, -longest];
    const at = (along, across) => project(...point(along, across), bottom);
    for (const tick of [...ticks(0, length, 6), length]) figure.line([at(tick, 0), at(tick, breadth)], GRID);
    for (const tick of ticks(0, length, 4)) figure.text(tick, ...at(tick, edge + 0.07 * outward));
    figure.text(`${name} (µm)`, ...at(length / 2, edge + 0.22 * outward));
  }

  function drawDepthAxis() {
    const corners = [[0, 0], [field.width, 0], [0, field.height], [field.width, field.height]];
    const [leftmost] = corners.sort((a, b) => turned(...a, top)[0] - turned(...b, top)[0]);
    const at = depth => project(...leftmost, depth);
    figure.line([at(top), at(bottom)]);
    for (const tick of ticks(top, bottom, Math.max(5 * Math.cos(rise), 2))) {
      const [x, y] = at(tick);
      figure.line([[x - 4, y], [x, y]]);
      figure.text(tick, x - 7, y, {align: "right"});
    }
    figure.text("depth (µm)", at(top)[0], at(top)[1] - 16);
  }

  function draw(sharpness) {
    figure.clear();
    drawFloor("x", field.width, field.height, (along, across) => [along, across]);
    drawFloor("y", field.height, field.width, (along, across) => [across, along]);
    drawSurface(sharpness);
    drawDepthAxis();
    figure.colourBar(scale, label, 504, 90, 280, colours === field);
  }

  const RADIANS_PER_PIXEL = 0.008, KEY_PIXELS = 20;
  let last, frame;
  const redraw = sharpness => { cancelAnimationFrame(frame); frame = requestAnimationFrame(() => draw(sharpness)); };
  function rotate(right, down, sharpness = OVERSAMPLING) {
    turn += right * RADIANS_PER_PIXEL;
    rise = clamp(rise + down * RADIANS_PER_PIXEL, 0.1, 1.4);
    redraw(sharpness);
  }
  figure.onDrag((x, y, first) => {
    if (!first) rotate(x - last[0], y - last[1], 1);
    last = [x, y];
  });
  figure.onKeys(() => ({
    ArrowLeft: () => rotate(-KEY_PIXELS, 0), ArrowRight: () => rotate(KEY_PIXELS, 0),
    ArrowUp: () => rotate(0, -KEY_PIXELS), ArrowDown: () => rotate(0, KEY_PIXELS),
  }));
  Object.assign(figure.canvas, {className: "turned", onlostpointercapture: () => redraw(OVERSAMPLING)});
  redraw(OVERSAMPLING);
}
