"use strict";
const robots = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#c77700", "#2b6cb0", "#2f855a", "#805ad5", "#c53030", "#718096"];
const fixed = (value, digits = 2) => (value === null ? "-" : value.toFixed(digits));
const percent = (value) => (value === null ? "-" : (100 * value).toFixed(1) + "%");

function add(parent, tag, attributes = {}, text = "") {
  const node = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function ticks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = [1, 2, 5, 10].map((n) => n * power).find((size) => most / size <= 6);
  return Array.from({ length: Math.floor(most / step + 1e-9) + 1 }, (_, n) => +(n * step).toPrecision(6));
}

// Each series is [name, [[x, y or null], ...]]. Returns the function that maps x to the picture.
function lineChart(svg, series, xMost, yMost, xLabel, yLabel, height) {
  svg.setAttribute("viewBox", `0 0 540 ${height}`);
  const px = (x) => 48 + (x / xMost) * 478, py = (y) => height - 36 - (y / yMost) * (height - 46);
  for (const y of ticks(yMost)) {
    add(svg, "path", { d: `M48 ${py(y)}H526`, stroke: "#e3e7ec" });
    add(svg, "text", { x: 42, y: py(y) + 4, "text-anchor": "end" }, y);
  }
  for (const x of ticks(xMost)) add(svg, "text", { x: px(x), y: height - 20, "text-anchor": "middle" }, x);
  add(svg, "text", { x: 287, y: height - 3, "text-anchor": "middle" }, xLabel);
  add(svg, "text", { transform: `translate(11 ${height / 2 - 14}) rotate(-90)`, "text-anchor": "middle" }, yLabel);
  series.forEach(([name, points], n) => {
    const d = points.map(([x, y], i) => (y === null ? "" : `${i && points[i - 1][1] !== null ? "L" : "M"}${px(x)} ${py(y)}h0`));
    add(svg, "path", { d: d.join(""), fill: "none", stroke: COLOURS[n], "stroke-width": 1.8, "stroke-linecap": "round" });
    if (series.length > 1) add(svg, "text", { x: 440, y: height - 46 - 16 * (series.length - 1 - n), style: `fill:${COLOURS[n]}` }, name);
  });
  return px;
}

// Each row is [name, centimetres or null, note].
function barChart(svg, rows) {
  svg.setAttribute("viewBox", `0 0 540 ${20 * rows.length + 4}`);
  const most = Math.max(...rows.map((row) => row[1] ?? 0), 1e-6);
  rows.forEach(([name, value, note], n) => {
    const width = (165 * (value ?? 0)) / most, y = 20 * n + 15;
    add(svg, "text", { x: 156, y, "text-anchor": "end" }, name);
    add(svg, "rect", { x: 162, y: y - 11, width, height: 14, fill: COLOURS[0], rx: 2 });
    add(svg, "text", { x: 168 + width, y }, `${fixed(value)} cm, ${note}`);
  });
}

function fill(table, rows) {
  rows.forEach((row, n) => {
    const line = add(table, "tr");
    for (const cell of row) add(line, n ? "td" : "th", {}, cell);
  });
}

// In these three, `data` is one robot's, and `$` finds an element of its article by class.
function summary(data, $) {
  $("title").textContent = `dspdh evaluation: ${data.name ? `${data.name} (${data.model})` : data.model}`;
  $("headline").textContent = data.frames_scored
    ? `ADD ${fixed(data.add_cm)} cm and worst error ${fixed(data.worst_cm)} cm, with ${percent(data.reported)} of the joints in view reported, over ${data.frames_scored} frames.`
    : `No ground truth. The robot was found in ${percent(data.detection_rate)} of ${data.frames} frames.`;
  for (const { damage } of data.recordings) if (damage) add($("tables"), "p", {}, damage);
  for (const rows of data.tables) fill(add($("tables"), "table"), rows);
  data.reasons.length > 1 ? fill($("reasons"), data.reasons) : $("why").remove();
  data.angles_reported !== null ? fill($("angles"), data.angles) : $("by-angle").remove();
  if (!data.frames_scored) return $("scored").remove();
  const curves = Object.entries(data.stages).reverse().map(([name, stage]) => [name, stage.curve.map((share, n) => [n / 10, 100 * share])]);
  lineChart($("curve"), curves, 10, 100, "distance (cm)", "joints (%)", 324);
  barChart($("joints"), Object.entries(data.per_joint).map(([name, joint]) => [name, joint.add_cm, `worst ${fixed(joint.worst_cm)}, ${percent(joint.reported)}`]));
  for (const [id, bins, unit] of [["speed", data.by_speed_m_s, "m/s"], ["acceleration", data.by_acceleration_m_s2, "m/s²"]]) {
    const rows = bins.filter((bin) => bin.joints).map((bin) => [`from ${bin.from} ${unit}`, bin.add_cm, bin.joints]);
    rows.length ? barChart($(id), rows) : $(`by-${id}`).remove();
  }
}

function timeline(data, $) {
  const { moments } = data, last = Math.max(moments.length - 1, 1), canvas = $("skeleton"), pen = canvas.getContext("2d");
  const label = moments.length < data.frames - data.bad_frames ? "sampled frame" : "frame";
  const most = moments.reduce((top, moment) => Math.max(top, moment.add_cm ?? 0), 0.1);
  const charts = [["reported", (moment) => 100 * moment.reported, 100, "reported (%)"]];
  data.frames_scored ? charts.push(["errors", (moment) => moment.add_cm, 1.1 * most, "ADD (cm)"]) : $("errors").remove();
  const cursors = charts.map(([id, value, top, yLabel]) => {
    const px = lineChart($(id), [[id, moments.map((moment, n) => [n, value(moment)])]], last, top, label, yLabel, 200);
    $(id).onclick = (event) => {
      const box = $(id).getBoundingClientRect();
      $("scrub").value = Math.round(((540 * (event.clientX - box.left)) / box.width - px(0)) / (px(1) - px(0)));
      draw();
    };
    return [px, add($(id), "path", { stroke: "#1c2430" })];
  });
  let yaw = 0.4, pitch = 0.1;

  function draw() {
    const index = +$("scrub").value, moment = moments[index];
    for (const [px, line] of cursors) line.setAttribute("d", `M${px(index)} 10V164`);
    $("moment").textContent = `${moment.source}, frame ${moment.frame}: ADD ${fixed(moment.add_cm)} cm, ${percent(moment.reported)} reported`;
    pen.clearRect(0, 0, canvas.width, canvas.height);
    const all = (moment.truth.some(Boolean) ? moment.truth : moment.found).filter(Boolean);
    const middle = [0, 1, 2].map((axis) => all.reduce((sum, point) => sum + point[axis], 0) / all.length);
    const scale = 350 / Math.max(...all.map((point) => Math.hypot(...point.map((value, axis) => value - middle[axis]))), 300);
    const place = (point) => {
      const [x, y, z] = point.map((value, axis) => (value - middle[axis]) * scale);
      const depth = z * Math.cos(yaw) - x * Math.sin(yaw);
      return [540 + x * Math.cos(yaw) + z * Math.sin(yaw), 380 + y * Math.cos(pitch) - depth * Math.sin(pitch)];
    };
    for (const [points, colour, width] of [[moment.truth, "#3ce678", 9], [moment.found, "#ffbe28", 4]]) {
      Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: width });
      for (const [a, b] of data.bones) if (points[a] && points[b]) pen.stroke(new Path2D(`M${place(points[a])}L${place(points[b])}`));
      for (const point of points.filter(Boolean)) {
        pen.beginPath();
        pen.arc(...place(point), width + 4, 0, 2 * Math.PI);
        pen.fill();
      }
    }
  }

  $("scrub").max = moments.length - 1;
  $("scrub").oninput = draw;
  canvas.onpointermove = (event) => {
    if (!event.buttons) return;
    yaw -= event.movementX / 120;
    pitch += event.movementY / 120;
    draw();
  };
  draw();
}

function worstFrames(data, $) {
  for (const entry of data.worst) {
    const figure = add($("worst"), "figure");
    add(figure, "figcaption", {}, `${entry.source}, frame ${entry.frame}: ADD ${fixed(entry.add_cm)} cm, ${entry.joints} of ${data.names.length} joints`);
    for (const name of ["overlay", "uv", "uz"]) add(figure, "img", { src: entry[name], alt: name });
  }
}

robots.forEach((data, n) => {
  const article = document.importNode(document.getElementById("robot").content.firstElementChild, true);
  const $ = (name) => article.querySelector(`.${name}`);
  document.body.appendChild(article).id = `robot-${n}`;
  if (robots.length > 1) add(document.getElementById("robots"), "a", { href: `#robot-${n}` }, data.name);
  summary(data, $);
  if (data.moments.length) timeline(data, $);
  worstFrames(data, $);
});
document.body.dataset.ready = "true";
