// A request as code that runs as it stands. The token is read from the environment, and never written out.

import { session } from "./api.js";
import { writeJson } from "./json.js";

const PYTHON = { words: { true: "True", false: "False", null: "None" }, step: "    " };

const serviceUrl = () => location.origin + location.pathname.replace(/\/$/, "");
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// The shell expands nothing in a quoted here-document, and no line of JSON can end it.
const curl = (spec) =>
  [
    `curl -sS ${shellWord(`${serviceUrl()}/v1/jobs`)} \\`,
    ...(session.token ? ['  -H "Authorization: Bearer $METAVMC_TOKEN" \\'] : []),
    "  --data-binary @- <<'JSON'",
    writeJson(spec),
    "JSON",
  ].join("\n");

const python = (spec) =>
  [
    "from metavmc import Client",
    "",
    `request = ${writeJson(spec, PYTHON)}`,
    `client = Client(${JSON.stringify(serviceUrl())})${session.token ? "  # Reads METAVMC_TOKEN." : ""}`,
    "result = client.run(request, progress=True)",
    "print(result)",
  ].join("\n");

export const SNIPPETS = { curl, Python: python, JSON: writeJson };
