// Hands a figure to plotly.js, whose source comes before this file, and sends clicks back to Python.
export default {
  render({ model, el }) {
    const plot = el.appendChild(document.createElement("div"));
    plot.className = "reco-canvas";
    plot.style.height = `${model.get("height")}px`;
    const config = { displaylogo: false, scrollZoom: true, modeBarButtons: [["zoom2d", "pan2d", "resetViews", "toImage"]] };
    let listening = false;

    async function draw() {
      if (!plot.clientWidth) return;
      const { data, layout } = structuredClone(model.get("figure"));
      const ink = getComputedStyle(plot).color;
      for (const trace of data) if (trace.marker?.color === "ink") trace.marker.color = ink;
      await Plotly.react(plot, data, { ...layout, width: plot.clientWidth, height: model.get("height") }, config);
      plot.dataset.drawn = layout.meta;
      if (listening) return;
      listening = true;
      plot.on("plotly_click", ({ points: [point] }) => {
        if (point?.data.meta) model.send({ [point.data.meta]: point.customdata });
      });
    }

    let width = 0;
    const resizing = new ResizeObserver(() => width !== plot.clientWidth && ((width = plot.clientWidth), draw()));
    resizing.observe(plot);
    model.on("change:figure", draw);
    return () => {
      model.off("change:figure", draw);
      resizing.disconnect();
      Plotly.purge(plot);
    };
  },
};
