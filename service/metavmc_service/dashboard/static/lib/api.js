// Requests to the service. Paths are relative, so any path prefix works.

import { redraw } from "./dom.js";
import { parseJson } from "./json.js";

const TOKEN_KEY = `metavmc-token ${location.pathname}`;
const PASSING_FAILURES = [429, 502, 503, 504];

export const session = {
  /** What `/v1/me` said; null until then, and after a sign-out. */
  identity: null,
  needsToken: false,
  token: sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY),
};

export const mayWrite = () => !session.identity?.read_only;

export function keepToken(token, forGood = false) {
  session.token = token;
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
  if (token) (forGood ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
}

export class ServiceError extends Error {
  /** Without a status, there was no answer at all. */
  constructor(message, status = null) {
    super(message);
    this.status = status;
    this.isOutage = status === null || PASSING_FAILURES.includes(status);
  }
}

/** A template tag: each value in path`v1/jobs/${id}` stays one part of the path. */
export const path = (texts, ...values) => String.raw({ raw: texts }, ...values.map(encodeURIComponent));

export function withQuery(address, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${address}?${new URLSearchParams(given)}` : address;
}

export async function fetchBlob(address, { method, query, body, headers, token = session.token } = {}) {
  let reply, content;
  try {
    headers = { ...headers, ...(token && { Authorization: `Bearer ${token}` }) };
    reply = await fetch(withQuery(address, query), { method, body, headers });
    content = await reply.blob();
  } catch {
    throw new ServiceError("The service does not answer.");
  }
  if (reply.ok) return content;
  if (reply.status === 401 && token === session.token)
    Object.assign(session, { needsToken: true, identity: null });
  const isOurs = content.type.includes("json"); // A proxy answers with pages of its own.
  const detail = isOurs ? JSON.parse(await content.text()).detail : `The service answered ${reply.status}.`;
  throw new ServiceError(detail, reply.status);
}

export async function request(address, options) {
  try {
    const text = await (await fetchBlob(address, options)).text();
    return text ? parseJson(text) : null;
  } finally {
    redraw();
  }
}

export const get = (address, query) => request(address, { query });
export const post = (address, body, query) => request(address, { method: "POST", body, query });
export const remove = (address) => request(address, { method: "DELETE" });

export async function everyItem(address, query = { limit: 1000 }) {
  let [items, cursor] = [[], null];
  do {
    const page = await get(address, { ...query, cursor });
    [items, cursor] = [items.concat(page.items), page.next];
  } while (cursor);
  return items;
}
