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

/**
 * Return an svg of `points`, each {x, y, doubtful, name}. With `groups`, x is one of those texts.
 * `choose` is called with the point that is clicked.
 */
function plot(points, {title, across, groups, choose}) {
  const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [280, 200, 46, 274, 24, 152];
  const MOST_LABELS = 6, GOLDEN = 0.618;
  const svg = svgElement(null, "svg", {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${title} by ${across}`,
    "font-family": "sans-serif", "font-size": 11, "text-anchor": "middle", fill: "#1c2330",
  });
  const add = (...given) => svgElement(svg, ...given);
  add("rect", {width: WIDTH, height: HEIGHT, fill: "#fff"});
  add("text", {x: (LEFT + RIGHT) / 2, y: 14, "font-weight": "bold"}, title);
  add("text", {x: (LEFT + RIGHT) / 2, y: HEIGHT - 6}, across);
  const y = axisOf(points.map(point => point.y), BOTTOM, TOP);
  for (const tick of y.ticks) {
    add("path", {d: `M${LEFT} ${y(tick)}H${RIGHT}`, stroke: "#e3e6eb"});
    add("text", {x: LEFT - 5, y: y(tick) + 4, "text-anchor": "end"}, tick);
  }
  add("path", {d: `M${LEFT} ${TOP}V${BOTTOM}H${RIGHT}`, stroke: "#5a6475", fill: "none"});

  const places = new Map(), medians = [];
  if (groups) {
    const members = new Map(groups.map(group => [group, []])), width = (RIGHT - LEFT) / groups.length;
    points.forEach(point => members.get(point.x).push(point));
    groups.forEach((group, index) => {
      const own = members.get(group), middle = LEFT + (index + 0.5) * width, half = Math.min(width / 3, 30);
      own.forEach((point, n) => places.set(point, middle + 1.4 * half * ((0.5 + n * GOLDEN) % 1 - 0.5)));
      if (own.length) medians.push(`M${middle - half} ${y(median(own.map(one => one.y)))}h${2 * half}`);
      if (index % Math.ceil(groups.length / MOST_LABELS)) return;
      const letters = Math.floor((RIGHT - LEFT) / Math.min(groups.length, MOST_LABELS) / 6);
      add("text", {x: middle, y: BOTTOM + 14}, group.length > letters ? `${group.slice(0, letters - 1)}…` : group);
      add("text", {x: middle, y: BOTTOM + 26, fill: "#5a6475", "font-size": 9.5}, `n = ${own.length}`);
    });
  } else {
    const x = axisOf(points.map(point => point.x), LEFT, RIGHT);
    x.ticks.forEach(tick => add("text", {x: x(tick), y: BOTTOM + 14}, tick));
    points.forEach(point => places.set(point, x(point.x)));
  }
  // All points of a colour are one path, which keeps thousands of them quick.
  for (const [doubtful, stroke] of [[false, "#1c4f8f"], [true, "#e08a00"]]) {
    const dots = points.filter(point => point.doubtful === doubtful)
      .map(point => `M${places.get(point).toFixed(1)} ${y(point.y).toFixed(1)}h0`);
    add("path", {class: "points", d: dots.join(""), stroke, "stroke-linecap": "round",
                 "stroke-opacity": 0.8, "stroke-width": points.length > 200 ? 2.5 : 6});
  }
  add("path", {class: "medians", d: medians.join(""), stroke: "#1c2330", "stroke-width": 2});

  const hint = add("title", {});
  const pointAt = event => {
    const stretch = WIDTH / svg.clientWidth, REACH = 8;
    const distance = point =>
      Math.hypot(places.get(point) - event.offsetX * stretch, y(point.y) - event.offsetY * stretch);
    const nearest = points.reduce((best, point) => distance(point) < distance(best) ? point : best);
    return distance(nearest) < REACH ? nearest : null;
  };
  svg.onpointermove = event => hint.textContent = pointAt(event)?.name ?? "";
  svg.onclick = event => pointAt(event) && choose(pointAt(event));
  return svg;
}
