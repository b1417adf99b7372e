// The service's HTTP interface. Paths are relative, so the console also works behind a proxy's prefix.

const KEY = "plaintree-key";

/** Kept for this tab only, and sent in a header, never in an address or a cookie. */
export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (secret) => sessionStorage.setItem(KEY, secret),
  forget: () => sessionStorage.removeItem(KEY),
};

export class ApiError extends Error {
  constructor({ status, detail, errors = [] }) {
    super(detail);
    Object.assign(this, { status, errors });
  }
}

/** A template tag that escapes what it is given, as in path`models/${ref}`. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

/** The answer as a Blob. XMLHttpRequest, since fetch cannot tell how far an upload is. */
export function request(method, address, { query = {}, body, onProgress, onHeaders } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const search = String(new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")));
  const isJson = body?.constructor === Object;
  const call = new XMLHttpRequest();
  call.open(method, search ? `${address}?${search}` : address);
  call.responseType = "blob";
  if (key.get()) call.setRequestHeader("Authorization", `Bearer ${key.get()}`);
  if (isJson) call.setRequestHeader("Content-Type", "application/json");
  if (onProgress) call.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
  return new Promise((resolve, reject) => {
    // A browser also refuses to send a file that was saved again after it was chosen.
    const file = body && !isJson ? " If the file has changed since you chose it, choose it again." : "";
    const detail = `The service cannot be reached. Check that it is running.${file}`;
    call.onerror = () => reject(new ApiError({ detail }));
    call.onload = async () => {
      onHeaders?.((name) => call.getResponseHeader(name));
      if (call.status < 400) resolve(call.response);
      else reject(await apiError(call));
    };
    call.send(isJson ? JSON.stringify(body) : body);
  });
}

async function apiError({ status, response }) {
  if (status === 401) dispatchEvent(new Event("keyrefused"));
  if (response?.type.includes("problem+json")) return new ApiError(JSON.parse(await response.text()));
  return new ApiError({ status, detail: `The service, or a proxy before it, answered ${status}. Try again shortly.` });
}

export async function json(...call) {
  const text = await (await request(...call)).text();
  return text ? JSON.parse(text) : null;
}

export const get = (address, query) => json("GET", address, { query });
export const send = (method, address, body, onProgress) => json(method, address, { body, onProgress });

/** Every item of a paged listing. */
export async function getAll(address, field, query = {}) {
  const items = [];
  for (;;) {
    const page = await get(address, { ...query, limit: 1000, offset: items.length });
    items.push(...page[field]);
    if (items.length >= page.total || !page[field].length) return items;
  }
}
