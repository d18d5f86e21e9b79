// What the figures of every page share: scale bars and thumbnails.

/** Return the largest of 1, 2, 5, 10, 20 and so on that is at most `most`. */
function roundBelow(most) {
  const decade = 10 ** Math.floor(Math.log10(most));
  return decade * [5, 2, 1].find(digit => digit * decade <= most || digit === 1);
}

/**
 * Draw a scale bar into the bottom left corner of a picture of `width` by `height` context units.
 * `across` is the true width that it shows, in `unit`. For a picture whose axes differ in scale, give
 * `down`, its true height, which then gets a second bar.
 */
function scaleBar(context, width, height, across, {down, unit = "µm"} = {}) {
  const label = size => unit === "µm" && size >= 1000 ? `${size / 1000} mm` : `${size} ${unit}`;
  const margin = width > 400 ? 14 : 6, [left, bottom] = [margin, height - margin];
  const write = (text, x, y) => { context.strokeText(text, x, y); context.fillText(text, x, y); };
  const bar = (...box) => { context.strokeRect(...box); context.fillRect(...box); };
  const wide = roundBelow(across / 3), thick = margin / 3;
  context.save();
  Object.assign(context, {font: `${width > 400 ? 15 : 10}px sans-serif`, lineJoin: "round",
                          fillStyle: "#fff", strokeStyle: "#000a", lineWidth: 2.5});
  bar(left, bottom - thick, width * wide / across, thick);
  if (down) {
    const tall = roundBelow(down / 2), top = bottom - height * tall / down;
    bar(left, top, thick, bottom - top);
    write(label(tall), left, top - 3);
  }
  write(label(wide), left + (down ? width * wide / across + 4 : 0), down ? bottom : bottom - thick - 3);
  context.restore();
}

/** Return a canvas that shows a thumbnail from report/page.py, with its lines, key and scale bar. */
function thumbnail({image, size: [down, across], unit, stretched, lines, key, legend = {}}, name) {
  const SIDE = 104, STRETCHED_WIDTH = 208, KEY_WIDTH = key ? 44 : 0, DENSITY = 2;
  const fit = SIDE / Math.max(down, across / 2);
  const [width, height] = stretched ? [STRETCHED_WIDTH, SIDE] : [across * fit, down * fit];
  const canvas = Object.assign(document.createElement("canvas"), {
    width: Math.ceil(DENSITY * (width + KEY_WIDTH)), height: Math.ceil(DENSITY * height), role: "img", ariaLabel: name,
    tabIndex: 0,
  });
  canvas.dataset.key = JSON.stringify(legend);
  canvas.style.width = `${width + KEY_WIDTH}px`;
  const context = canvas.getContext("2d"), picture = Object.assign(new Image(), {src: image});
  picture.onload = () => {
    context.scale(DENSITY, DENSITY);
    context.drawImage(picture, 0, 0, width, height);
    for (const {colour, depths} of lines) {
      context.beginPath();
      depths.forEach((depth, n) => {
        const point = [width * (n + 0.5) / depths.length, height * depth / down];
        if (depth !== null) depths[n - 1] === null ? context.moveTo(...point) : context.lineTo(...point);
      });
      Object.assign(context, {strokeStyle: colour, lineWidth: 1.2}).stroke();
    }
    scaleBar(context, width, height, across, {unit, down: stretched && down});
    if (!key) return;
    const ramp = context.createLinearGradient(0, 0, 0, height);
    key.colours.forEach((colour, n) => ramp.addColorStop(n / (key.colours.length - 1), colour));
    Object.assign(context, {fillStyle: "#fff"}).fillRect(width, 0, KEY_WIDTH, height);
    Object.assign(context, {fillStyle: ramp}).fillRect(width + 2, 0, 5, height);
    Object.assign(context, {fillStyle: "#1c2330", font: "9px sans-serif"});
    context.fillText(key.top, width + 9, 8);
    context.fillText(key.bottom, width + 9, height - 2);
  };
  return canvas;
}

// After Back, a browser refills controls by their position and tells no script, so they would
// disagree with the figures. A page that wants to keep its controls restores them itself.
addEventListener("DOMContentLoaded", () => {
  for (const control of document.querySelectorAll("input, select")) control.setAttribute("autocomplete", "off");
});
