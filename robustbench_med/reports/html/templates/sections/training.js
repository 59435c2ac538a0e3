section("training", ["model", "metric"], ({ histories, derived, as_trained: asTrained, own }) => {
  const stages = Object.entries(histories[view.model]);
  if (!stages.length) {
    return [note(derived[view.model]
      ? "It is a calibration, a readout or another use of a trained model, so it has no training curves of its own."
      : "Its training is not on record.")];
  }
  const isRecorded = (key) => stages.some(([, seeds]) => seeds.some(([, epochs]) => epochs.some((epoch) => epoch[key] != null)));
  const isChosen = asTrained && isRecorded(view.metric);
  const [metric, title] = isChosen ? [view.metric, headingOf(view.metric)] : own.find(([key]) => isRecorded(key)) ?? [];
  const why = asTrained
    ? "Training did not record the chosen metric."
    : "Training measured the model alone, before any threshold, pooling or other view. So this is not the metric of the sections above.";
  if (!metric) return [note(why)];
  const valuesOf = (epochs) => epochs.map((epoch) => epoch[metric] ?? null);
  const range = spanning(stages.flatMap(([, seeds]) => seeds.flatMap(([, epochs]) => valuesOf(epochs))));
  const panels = stages.map(([stage, seeds]) => {
    const longest = Math.max(...seeds.map(([, epochs]) => epochs.length));
    return html("figure", {}, html("figcaption", {}, `The ${stage}, with a line for each seed`), chart({
      label: `Training the ${stage}`,
      traces: seeds.map(([, epochs]) => line("chosen", epochs.map((_, index) => index + 1), valuesOf(epochs), { markers: longest < 30 })),
      layout: { xaxis: axis("Epoch", { dtick: Math.ceil(longest / 6) }), yaxis: axis("", { range }) },
      read: ({ index }) => [
        `Epoch ${index + 1}`,
        table([], seeds.map(([seed, epochs]) => ({ name: `seed ${seed}`, cells: [format(valuesOf(epochs)[index])] })), ""),
      ],
    }));
  });
  return [html("h3", {}, `${title}, on validation images`), !isChosen && note(why), html("div", { class: "grid" }, ...panels)];
});
