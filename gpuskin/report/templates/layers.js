// The evidence for the measures inside the layers. It needs canvas.js and stack.js.

const LAYER_BLUE = "#1c4f8f", LAYER_ORANGE = "#c8501e", LAYER_GREY = "#8a93a3";

async function loadedImage(src) {
  const image = Object.assign(new Image(), {src});
  await image.decode();
  return image;
}

/** Draw the profiles one above the other, with a line at `distance`. Return their panels. */
function drawProfiles(figure, {profiles, compared, measures}, distance) {
  const at = profiles.distance_um, span = [at[0], Math.max(at.at(-1), at[0] + 1)], PITCH = 150;
  const pigment = measures.basal_contrast !== null;
  const plots = [
    pigment ? {axis: "brightness", lines: {brightness: "over the spinous layer's, free of the laser's power"}}
            : {axis: "grey", lines: {mean_grey: "as recorded"}},
    {axis: "contrast", lines: {contrast: "of the texture about 12 µm"}},
    {axis: "orientation", lines: {coherence: "locally", alignment: "over the whole field"}},
  ];
  figure.clear();
  return plots.map(({axis, lines}, index) => {
    const values = Object.keys(lines).flatMap(name => profiles[name]).filter(value => value !== null);
    const top = 1.2 * Math.max(...values, 0.01), bottom = index ? 0 : Math.min(0.9 * Math.min(...values), top / 1.5);
    const box = {left: 62, top: 24 + index * PITCH, width: figure.width - 76, height: PITCH - 48};
    const panel = new Panel(figure, box, span, [top, bottom]);
    const upright = (x, style) => panel.line([[x, bottom], [x, top]], style);
    const name = (text, x) => figure.text(text, panel.toFigure(x, 0)[0], box.top + 9, {colour: "#5a6475"});
    if (!index && pigment) {
      for (const [layer, [from, to]] of Object.entries(compared)) {
        const [left, right] = [from, to].map(x => panel.toFigure(x, 0)[0]);
        panel.clipped(context => Object.assign(context, {fillStyle: "#e6ecf5"}).fillRect(left, box.top, right - left, box.height));
        name(layer, layer === "basal" ? from : Math.max((from + to) / 2, span[0] + 5));
      }
    }
    if (axis === "orientation" && measures.collagen_depth_um !== null) {
      upright(measures.collagen_depth_um, {dash: [2, 2]});
      figure.text("fibres begin", panel.toFigure(measures.collagen_depth_um, 0)[0] - 5, box.top + 10, {align: "right"});
    }
    upright(0, {colour: LAYER_GREY});
    upright(distance, {colour: "#2e8b57", width: 1.5, dash: [8, 4]});
    const styles = Object.entries(lines).map(([column, label], n) => {
      const style = {label, colour: [LAYER_BLUE, LAYER_ORANGE][n], width: 2};
      panel.line(at.map((x, row) => [x, profiles[column][row] ?? NaN]), style);
      return style;
    });
    panel.axes(index === plots.length - 1 ? "µm below the junction" : "", axis);
    figure.legend(styles, box.left + box.width / 2, box.top - 10);
    return panel;
  });
}

/** Show the flattened plane that the slider or a click in the profiles chooses. */
async function drawFlattened(layers) {
  const {width, height, step, junction} = layers, slider = document.getElementById("distance");
  const scale = 430 / Math.max(width, height), box = {left: 58, top: 10, width: scale * width, height: scale * height};
  const figure = new Figure("flattened", HALF_WIDTH, box.height + 54), panel = new Panel(figure, box, [0, width], [0, height]);
  const profiles = document.getElementById("profiles") && new Figure("profiles", HALF_WIDTH, 470);
  const images = await Promise.all(layers.planes.map(loadedImage));
  let panels = [];
  slider.oninput = () => {
    const distance = (slider.value - junction) * step;
    const place = distance ? `${Math.abs(distance).toFixed(1)} µm ${distance < 0 ? "above" : "below"}` : "At";
    document.getElementById("distance-label").value = `${place} the junction`;
    figure.clear();
    panel.image(images[slider.value]);
    panel.axes("x (µm)", "y (µm)");
    panel.scaleBar();
    figure.text(`${distance > 0 ? "+" : ""}${distance.toFixed(1)} µm`, box.left + box.width + 8, box.top + 8, {align: "left"});
    if (profiles) panels = drawProfiles(profiles, layers, distance);
  };
  slider.oninput();
  if (!profiles) return;
  profiles.canvas.className = "steered";
  profiles.onDrag((x, y) => {
    slider.value = junction + Math.round(panels[0].toValues(x, y)[0] / step);
    slider.oninput();
  });
}

/** Draw a layer's patch, under its measure. Fibres get a line in their direction. */
async function drawPatch(name, {image, side}, measures) {
  const SIDE = 280, figure = new Figure(`patch-${name}`, SIDE + 14, SIDE + 30);
  const panel = new Panel(figure, {left: 0, top: 24, width: SIDE, height: SIDE}, [0, side], [0, side]);
  const {basal_contrast: contrast, collagen_alignment: alignment, collagen_direction_deg: direction} = measures;
  const size = measures[`${name}_cell_um`];
  const caption = {basal: contrast === null ? "no contrast measured" : `contrast ${contrast.toFixed(2)}`,
                   collagen: `alignment ${alignment?.toFixed(2)}`}[name]
    ?? (size ? `cells ${size.toFixed(1)} µm apart` : "no honeycomb");
  figure.text(`${name[0].toUpperCase()}${name.slice(1)}: ${caption}`, 0, 11, {align: "left"});
  panel.image(await loadedImage(image));
  if (name === "collagen" && direction !== null) {
    const [across, up] = [Math.cos, Math.sin].map(part => side / 10 * part(direction * Math.PI / 180));
    panel.line([-1, 1].map(end => [0.86 * side + end * across, 0.14 * side - end * up]), {...JUNCTION, width: 3});
  }
  panel.scaleBar();
}

function drawSpectrum(name, points, size) {
  const figure = new Figure(`spectrum-${name}`, HALF_WIDTH, 200), span = [points[0][0], 50];
  const panel = new Panel(figure, {left: 62, top: 24, width: HALF_WIDTH - 76, height: 130}, span, [1.05, 0]);
  panel.line(points, {colour: LAYER_BLUE, width: 2});
  if (size) panel.line([[size, 0], [size, 1.05]], {colour: LAYER_ORANGE, dash: [4, 3]});
  panel.axes("distance between cells (µm)", "power × frequency", `${name}: ${size ? `${size.toFixed(1)} µm` : "no honeycomb"}`);
}

function drawLayers(layers) {
  const {patches, spectra, measures} = layers;
  drawFlattened(layers);
  for (const name in patches) drawPatch(name, patches[name], measures);
  for (const name in spectra) drawSpectrum(name, spectra[name], measures[`${name}_cell_um`]);
}
