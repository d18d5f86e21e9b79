// What the figures of every page share: a scale bar, and the buttons that save them.

/** Offer a Blob or a URL as a file. */
function download(name, content) {
  const href = content instanceof Blob ? URL.createObjectURL(content) : content;
  Object.assign(document.createElement("a"), {href, download: name}).click();
}

/** Return the largest of 1, 2, 5, 10, 20 and so on that is at most `most`. */
function roundBelow(most) {
  const decade = 10 ** Math.floor(Math.log10(most));
  return decade * [5, 2, 1].find(digit => digit * decade <= most || digit === 1);
}

/**
 * Draw a scale bar into the bottom left corner of a view, whose sizes are in the context's units.
 * `across` is the width that the view shows, in `unit`. Where its height has another scale, `down`
 * is the height that it shows, and gets a bar of its own.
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
function thumbnail({image, size: [down, across], unit, stretched, lines, key}, name) {
  const SIDE = 104, STRETCHED_WIDTH = 208, KEY_WIDTH = key ? 44 : 0, DENSITY = 2;
  const fit = SIDE / Math.max(down, across / 2);
  const [width, height] = stretched ? [STRETCHED_WIDTH, SIDE] : [across * fit, down * fit];
  const canvas = Object.assign(document.createElement("canvas"), {
    width: Math.ceil(DENSITY * (width + KEY_WIDTH)), height: Math.ceil(DENSITY * height), role: "img", ariaLabel: name,
  });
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

// Any img, canvas or svg can be saved, with no markup of its own. Its alt or aria-label names the
// file. An svg must be styled by attributes, since the page's style sheet does not go with it.
addEventListener("DOMContentLoaded", () => {
  const SMALLEST_PX = 80, PNG_SCALE = 4;
  const figureAt = target => {
    const figure = target.closest?.("img, canvas, svg");
    return figure && figure.getBoundingClientRect().width >= SMALLEST_PX ? figure : null;
  };
  const svgUrl = svg => URL.createObjectURL(
    new Blob([new XMLSerializer().serializeToString(svg)], {type: "image/svg+xml"}));

  async function asPng(figure) {
    let canvas = figure;
    if (!(figure instanceof HTMLCanvasElement)) {
      const vector = figure instanceof SVGElement, box = figure.getBoundingClientRect();
      const image = Object.assign(new Image(), {src: vector ? svgUrl(figure) : figure.src});
      await image.decode();
      canvas = Object.assign(document.createElement("canvas"), {
        width: vector ? PNG_SCALE * box.width : image.width,
        height: vector ? PNG_SCALE * box.height : image.height,
      });
      canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    }
    return new Promise(done => canvas.toBlob(done));
  }

  const panel = Object.assign(document.createElement("div"), {id: "save", hidden: true});
  let figure = null;
  const [, svgButton] = Object.entries({png: asPng, svg: svgUrl}).map(([format, convert]) => {
    const button = panel.appendChild(document.createElement("button"));
    button.textContent = `Save ${format.toUpperCase()}`;
    button.onclick = async () => {
      const name = figure.alt || figure.ariaLabel || "figure";
      download(`${name.replace(/[^\p{L}\p{N}]+/gu, "-")}.${format}`, await convert(figure));
    };
    return button;
  });
  document.body.append(panel);

  function offer({target}) {
    if (panel.contains(target)) return;
    figure = figureAt(target);
    panel.hidden = !figure;
    if (!figure) return;
    const {top, right} = figure.getBoundingClientRect();
    svgButton.hidden = !(figure instanceof SVGElement);
    panel.style.top = `${scrollY + Math.max(top, 0) + 2}px`;
    panel.style.left = `${scrollX + Math.min(right, document.documentElement.clientWidth) - 2}px`;
  }
  addEventListener("pointerover", offer);
  document.getElementById("save-hint").hidden = !document.querySelector("img, canvas, svg");
});
