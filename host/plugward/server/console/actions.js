// A form for a session action, made from the JSON schema of its params.

import { ApiError, isInDoubt, post } from "./api.js";
import { fill, h } from "./dom.js";
import { statedName } from "./identity.js";
import { parse, stringify } from "./json.js";
import { jsonView } from "./text.js";
import * as ui from "./widgets.js";

/** `seenOf(pluginId)` gives the state on screen. The action is refused if that has changed. */
export function actionForm(action, { key: sessionKey, identity, seenOf, onDone }) {
  const { plugin_id, name, description, schema } = action;
  const output = h("div", { role: "status" });
  // Params without named properties are typed as one JSON object.
  const inputs = schema.properties
    ? Object.entries(schema.properties).map(([key, shape]) =>
        input(key, resolve(shape, schema), schema.required?.includes(key)),
      )
    : [input("params", { type: "object" }, false)];

  function onsubmit(event) {
    event.preventDefault();
    ui.attempt(event.target, output, async () => {
      const given = Object.fromEntries(inputs.flatMap(({ read }) => read()));
      const params = schema.properties ? given : (given.params ?? {});
      const by = statedName(identity);
      const body = { session_key: sessionKey, plugin_id, name, params, by, seen: seenOf(plugin_id) };
      try {
        const { result } = await post("actions/run", body);
        fill(output, h("p.notice.good", "Done."), result !== null && jsonView(result));
      } catch (error) {
        if (error.code === "invalid_result") fill(output, h("p.notice.good", "Done."));
        else if (!isInDoubt(error)) throw error;
        else fill(output, h("p.notice.wary", `It may have run: ${error.message}. Look before you repeat it.`));
      } finally {
        await onDone().catch(() => {}); // that changes nothing about how the action went
      }
    });
  }

  return h(
    "form.action",
    { onsubmit, "data-plugin": plugin_id, "aria-label": `${plugin_id} ${name}` },
    h("div", h("h3", ui.code(ui.guardName(plugin_id, name))), h("p.muted", description)),
    inputs.map(({ element }) => element),
    h("button", { onclick: ui.deliberate(() => {}) }, `Run ${name}`),
    output,
  );
}

/** Follow a reference, and see through "or null". */
function resolve(shape, schema) {
  const options = shape.anyOf?.filter(({ type }) => type !== "null");
  const inner = options?.length === 1 ? options[0] : shape;
  const named = schema.$defs?.[inner.$ref?.split("/").pop()];
  return { ...named, ...inner, ...shape, anyOf: inner === shape ? options : undefined };
}

function choicesOf({ enum: listed, anyOf }) {
  return listed ?? (anyOf?.every((each) => each.enum) ? anyOf.flatMap((each) => each.enum) : null);
}

/** A labelled control. `read` gives its `[key, value]`, or nothing if it may be and was left empty. */
function input(key, shape, required) {
  const choices = choicesOf(shape) ?? (shape.type === "boolean" ? [true, false] : null);
  const isText = !choices && shape.type === "string";
  const fallback = (shape.default ?? null) === null ? "" : `default: ${stringify(shape.default)}`;
  const hint = isText ? "" : /integer|number/.test(shape.type) ? "a number" : "JSON";
  const control = choices
    ? ui.select(key, "", [
        ["", fallback],
        ...choices.map((item) => [stringify(item), String(item)]),
      ])
    : ui.textInput(key, "", fallback || hint);
  control.required = Boolean(required);

  function read() {
    if (control.value === "") return [];
    try {
      return [[key, isText ? control.value : parse(control.value, { unique: true })]];
    } catch (error) {
      throw new ApiError(null, `${key} must be ${hint}: ${error.message}`);
    }
  }

  const help = shape.description && h("small.muted", shape.description);
  return { element: ui.field(required ? key : `${key} (optional)`, [control, help]), read };
}
