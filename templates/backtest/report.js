const contenders = JSON.parse(document.getElementById("contenders").textContent);
const [ours, ...others] = contenders;
const rivals = others.filter((contender) => contender.at.length);
const chooser = document.getElementById("rival");
const CONFIG = { displayModeBar: false, responsive: true };
const PARTS = [
  ["work", "At the lower bound", "#3b82f6"],
  ["dear", "Dearer hosts", "#93c5fd"],
  ["boot", "Booting", "#a78bfa"],
  ["idle", "Idle", "#fbbf24"],
  ["dud", "Failed hosts", "#ef4444"],
];
const PANELS = [
  ["capacity", "Jobs an hour"],
  ["pending", "Jobs waiting"],
  ["usd_per_hour", "Dollars an hour"],
];

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const axis = (extra) => ({ gridcolor: colour("line"), zeroline: false, automargin: true, ...extra });
const layout = (extra) => ({
  paper_bgcolor: "transparent",
  plot_bgcolor: "transparent",
  font: { color: colour("muted"), family: "system-ui, sans-serif" },
  hoverlabel: { bgcolor: colour("card"), font: { color: colour("text") }, namelength: -1 },
  legend: { orientation: "h", traceorder: "normal", x: 0, y: 1.02, yanchor: "bottom" },
  margin: { l: 8, r: 8, t: 44, b: 28 },
  ...extra,
});

function drawCost() {
  const comma = innerWidth < 600 ? ",<br>" : ", ";
  const names = contenders.map(({ name, late }) => `${name.replace(", ", comma)}${late ? " (late)" : ""} `);
  const bars = PARTS.map(([part, name, color]) => ({
    type: "bar",
    orientation: "h",
    name,
    y: names,
    x: contenders.map((contender) => contender.cost[part]),
    marker: { color },
    hovertemplate: `${name}: $%{x:,.2f}<extra></extra>`,
  }));
  const shape = {
    barmode: "stack",
    xaxis: axis({ tickprefix: "$", fixedrange: true }),
    yaxis: axis({ autorange: "reversed", fixedrange: true }),
  };
  document.getElementById("cost").style.height = `${150 + 34 * names.length}px`;
  Plotly.react("cost", bars, layout(shape), CONFIG);
}

function lines(contender, color) {
  return PANELS.map(([figure], panel) => ({
    name: contender.name,
    x: contender.at,
    y: contender[figure],
    yaxis: `y${panel + 1}`,
    mode: "lines",
    line: { color, width: 1.6 },
    legendgroup: contender.name,
    showlegend: panel === 0,
  }));
}

function drawTimeline() {
  const arrivals = {
    name: "Arrivals",
    x: ours.at,
    y: ours.arrivals_per_hour,
    mode: "none",
    fill: "tozeroy",
    fillcolor: `${colour("demand")}66`,
  };
  const shape = { hovermode: "x unified", xaxis: axis({ anchor: "y3" }), uirevision: "kept" };
  PANELS.forEach(([, title], panel) => {
    const domain = [[0.58, 1], [0.29, 0.52], [0, 0.23]][panel];
    shape[`yaxis${panel ? panel + 1 : ""}`] = axis({ domain, title: { text: title }, rangemode: "tozero", fixedrange: true });
  });
  const rival = lines(rivals[chooser.selectedIndex], colour("rival"));
  Plotly.react("timeline", [arrivals, ...rival, ...lines(ours, colour("ours"))], layout(shape), CONFIG);
}

function draw() {
  drawCost();
  drawTimeline();
}

chooser.append(...rivals.map((rival) => new Option(rival.name, rival.name, false, rival.rival)));
chooser.addEventListener("change", drawTimeline);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
