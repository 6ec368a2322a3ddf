// Builds and changes the page's own URLs.

import { withQuery } from "./api.js";

export const link = (path, query) => withQuery(`#/${path}`, query);
export const stepLink = (id, step) => link(`tasks/${id}/agents`, { step });

export function here() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.split("/"), query: Object.fromEntries(new URLSearchParams(query)) };
}

// Changes the URL without redrawing the view.
export const remember = (address) => history.replaceState(null, "", address);
