// A small plot of one measure, against numbers or by groups.

function svgElement(parent, tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent ? parent.appendChild(element) : element;
}

/** Return a map from `values` to the pixels `from` to `to`, with round numbers as its `ticks`. */
function axisOf(values, from, to) {
  const least = values.reduce((a, b) => Math.min(a, b)), most = values.reduce((a, b) => Math.max(a, b));
  const pad = 0.08 * (most - least || Math.abs(most) || 1), [low, high] = [least - pad, most + pad];
  const step = roundBelow((high - low) / 2.5), ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push(+(n * step).toPrecision(10));
  return Object.assign(value => from + (to - from) * (value - low) / (high - low), {ticks});
}

function median(values) {
  const sorted = [...values].sort((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Return the points' values, with those of one subject averaged, and the words that count them. */
function independent(points) {
  const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
  if (!points.length || points.some(point => !point.subject)) {
    return {values: points.map(point => point.y), counts: [count(points.length, "input")]};
  }
  const subjects = new Map();
  for (const {subject, y} of points) (subjects.get(subject) ?? subjects.set(subject, []).get(subject)).push(y);
  const values = [...subjects.values()].map(own => own.reduce((sum, y) => sum + y) / own.length);
  return {values, counts: [count(values.length, "subject"), count(points.length, "input")], averaged: true};
}

const PLOT_WIDTH = 280, PLOT_RIGHT = 274, LINE_HEIGHT = 13, QUIET = "#5a6475", GRID = "#e3e6eb";
// Its font is the widest that a plot uses, so whatever it measures to fit does fit.
const plotRuler = Object.assign(document.createElement("canvas").getContext("2d"), {font: "bold 11px sans-serif"});
/** Spread a group's points evenly from -0.7 to 0.7, by the golden ratio. */
const jitter = n => 1.4 * ((0.5 + n * 0.618) % 1 - 0.5);

// The layouts. Each draws its axes from `top` down, and returns each point's place, the path of
// the groups' medians, and its bottom.

/** Values run upwards. Across run the `groups`, each a name and its points, or else the points' x. */
function upright({add, write}, points, groups, across, top) {
  const LEFT = 46, bottom = top + 128, y = axisOf(points.map(point => point.y), bottom, top);
  for (const tick of y.ticks) {
    add("path", {d: `M${LEFT} ${y(tick)}H${PLOT_RIGHT}`, stroke: GRID});
    add("text", {x: LEFT - 5, y: y(tick) + 4, "text-anchor": "end"}, tick);
  }
  add("path", {d: `M${LEFT} ${top}V${bottom}H${PLOT_RIGHT}`, stroke: QUIET, fill: "none"});
  const places = new Map(), medians = [], small = {fill: QUIET, "font-size": 9.5};
  let lines = 1;
  groups?.forEach(([name, own], index) => {
    const width = (PLOT_RIGHT - LEFT) / groups.length, middle = LEFT + (index + 0.5) * width;
    const half = Math.min(width / 3, 30), {values, counts} = independent(own);
    own.forEach((point, n) => places.set(point, [middle + half * jitter(n), y(point.y)]));
    if (own.length) medians.push(`M${middle - half} ${y(median(values))}h${2 * half}`);
    add("text", {x: middle, y: bottom + 14}, name);
    counts.forEach((text, line) => add("text", {x: middle, y: bottom + 26 + 11 * line, ...small}, text));
    lines = Math.max(lines, counts.length);
  });
  if (!groups) {
    const x = axisOf(points.map(point => point.x), LEFT, PLOT_RIGHT);
    x.ticks.forEach(tick => add("text", {x: x(tick), y: bottom + 14}, tick));
    points.forEach(point => places.set(point, [x(point.x), y(point.y)]));
    add("text", {x: PLOT_RIGHT, y: bottom + 26, "text-anchor": "end", ...small}, independent(points).counts.join(", "));
  }
  return {places, medians, bottom: write(across, bottom + 18 + 11 * lines)};
}

/** Values run across, and each group has a row, which leaves room for names of any length. */
function inRows({add, write}, points, groups, across, top) {
  const LEFT = 8, HALF = 7, COUNTS_WIDTH = 112, x = axisOf(points.map(point => point.y), LEFT, PLOT_RIGHT);
  const places = new Map(), medians = [];
  let y = write(`by ${across}`, top - 8, {fill: QUIET});
  for (const [name, own] of groups) {
    const {values, counts} = independent(own);
    add("text", {x: PLOT_RIGHT, y: y + LINE_HEIGHT, "text-anchor": "end", fill: QUIET, "font-size": 9.5}, counts.join(", "));
    y = write(name, y, {x: LEFT, "text-anchor": "start"}, PLOT_RIGHT - LEFT - COUNTS_WIDTH) + 4;
    add("rect", {x: LEFT, y, width: PLOT_RIGHT - LEFT, height: 2 * HALF, fill: "#f1f4f8"});
    add("path", {d: x.ticks.map(tick => `M${x(tick)} ${y}v${2 * HALF}`).join(""), stroke: "#c9ced6"});
    own.forEach((point, n) => places.set(point, [x(point.y), y + HALF + 0.7 * HALF * jitter(n)]));
    if (own.length) medians.push(`M${x(median(values))} ${y}v${2 * HALF}`);
    y += 2 * HALF;
  }
  add("path", {d: `M${LEFT} ${y + 2}H${PLOT_RIGHT}`, stroke: QUIET});
  x.ticks.forEach(tick => add("text", {x: x(tick), y: y + 15}, tick));
  return {places, medians, bottom: y + 15};
}

/**
 * Return an svg of `points`, each {x, y, doubtful, found, subject, name}. With `groups`, x is one of
 * those names. Points that are `found` get a ring. `choose` is called with the point that is clicked.
 * `bars` draws each group's median.
 */
function plot(points, {title, across, groups, choose, bars = true}) {
  const COLUMNS_WIDTH = 220, MOST_COLUMNS = 4, SOUND = "#1c4f8f", DOUBTFUL = "#e08a00", INK = "#1c2330";
  const svg = svgElement(null, "svg", {
    role: "img", "aria-label": `${title} by ${across}`, tabindex: 0,
    "font-family": "sans-serif", "font-size": 11, "text-anchor": "middle", fill: INK,
  });
  const add = (...given) => svgElement(svg, ...given);
  /** Write `text` in as many lines as it needs below `top`, and return the last line's y. */
  function write(text, top, {x = PLOT_WIDTH / 2, ...style} = {}, width = PLOT_WIDTH - 8) {
    const block = add("text", style), lines = wrapped(text, width, plotRuler);
    lines.forEach((line, n) => svgElement(block, "tspan", {x, y: top + (n + 1) * LINE_HEIGHT}, line));
    return top + lines.length * LINE_HEIGHT;
  }
  add("rect", {width: "100%", height: "100%", fill: "#fff"});
  const top = write(title, 1, {"font-weight": "bold"}) + 10;

  const members = groups && new Map(groups.map(name => [name, []]));
  points.forEach(point => members?.get(point.x).push(point));
  const fitsColumn = name => plotRuler.measureText(name).width <= COLUMNS_WIDTH / groups.length;
  const layout = !groups || (groups.length <= MOST_COLUMNS && groups.every(fitsColumn)) ? upright : inRows;
  const {places, medians, bottom} = layout({add, write}, points, members && [...members], across, top);

  // All points of a colour are one path, which keeps thousands of them quick.
  const dots = (some, style) => add("path", {
    d: some.map(point => `M${places.get(point).map(value => value.toFixed(1)).join(" ")}h0`).join(""),
    "stroke-linecap": "round", ...style,
  });
  const size = points.length > 200 ? 2.5 : 6, found = points.filter(point => point.found);
  dots(found, {class: "found", stroke: INK, "stroke-width": size + 6});
  dots(found, {stroke: "#fff", "stroke-width": size + 3});
  for (const [doubtful, stroke] of [[false, SOUND], [true, DOUBTFUL]]) {
    dots(points.filter(point => point.doubtful === doubtful),
         {class: "points", stroke, "stroke-opacity": 0.8, "stroke-width": size});
  }
  if (bars) add("path", {class: "medians", d: medians.join(""), stroke: INK, "stroke-width": 2});

  const key = add("text", {class: "legend", x: PLOT_WIDTH / 2, y: bottom + 15, fill: QUIET, "font-size": 9.5});
  for (const [shown, symbol, fill, meaning] of [
    [true, "●", SOUND, "input"],
    [points.some(point => point.doubtful), "●", DOUBTFUL, "to check"],
    [found.length, "○", INK, "found"],
    [groups && bars, layout === upright ? "━" : "┃", INK, independent(points).averaged ? "median of subjects" : "median"],
  ]) {
    if (!shown) continue;
    svgElement(key, "tspan", {fill, dx: key.children.length && 8}, symbol);
    svgElement(key, "tspan", {dx: 3}, meaning);
  }
  svg.setAttribute("viewBox", `0 0 ${PLOT_WIDTH} ${bottom + 22}`);

  const hint = add("title", {});
  const pointAt = event => {
    const box = svg.getBoundingClientRect(), stretch = PLOT_WIDTH / box.width, REACH = 8;
    const [x, y] = [(event.clientX - box.left) * stretch, (event.clientY - box.top) * stretch];
    const distance = point => Math.hypot(places.get(point)[0] - x, places.get(point)[1] - y);
    const nearest = points.reduce((best, point) => distance(point) < distance(best) ? point : best);
    return distance(nearest) < REACH ? nearest : null;
  };
  svg.onpointermove = event => hint.textContent = pointAt(event)?.name ?? "";
  svg.onclick = event => pointAt(event) && choose(pointAt(event));
  return svg;
}
