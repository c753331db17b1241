// Answers with a file, or with the part of it that the request asks for.

import { open } from "node:fs/promises";
import { extname } from "node:path";
import { Readable } from "node:stream";
import { refusal } from "./errors.mjs";

const TYPES = new Map(
  Object.entries({
    ".css": "text/css; charset=utf-8",
    ".csv": "text/csv; charset=utf-8",
    ".gif": "image/gif",
    ".html": "text/html; charset=utf-8",
    ".ico": "image/x-icon",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".js": "text/javascript; charset=utf-8",
    ".json": "application/json",
    ".mjs": "text/javascript; charset=utf-8",
    ".mp3": "audio/mpeg",
    ".mp4": "video/mp4",
    ".pdf": "application/pdf",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".txt": "text/plain; charset=utf-8",
    ".wasm": "application/wasm",
    ".webm": "video/webm",
    ".webp": "image/webp",
    ".woff2": "font/woff2",
  }),
);

const missing = () => refusal(404, "there is no such file");

/** @type {import("./modhost.js").Api["file"]} */
export async function fileResponse({ headers: asked }, path, contentType) {
  // Its length and its bytes come from one handle, since the file may be replaced meanwhile.
  const file = await open(path).catch((error) => {
    throw ["ENOENT", "ENOTDIR", "ERR_INVALID_ARG_VALUE"].includes(error.code) ? missing() : error;
  });
  let response;
  try {
    return (response = await answerWith(file, asked, contentType ?? TYPES.get(extname(path).toLowerCase())));
  } finally {
    if (!(response?.body instanceof Readable)) await file.close();
  }
}

/**
 * @param {import("node:fs/promises").FileHandle} file
 * @param {Parameters<typeof fileResponse>[0]["headers"]} asked
 * @param {string} [contentType]
 */
async function answerWith(file, asked, contentType = "application/octet-stream") {
  const found = await file.stat({ bigint: true });
  if (!found.isFile()) throw missing();
  const length = Number(found.size);
  // A package's files may all have one modification time, so this takes the time of the last change of any kind.
  const etag = `"${length.toString(16)}-${found.ctimeNs.toString(16)}"`;
  const known = asked["if-none-match"]?.split(",").map((tag) => tag.trim().replace(/^W\//, "")) ?? [];
  if (known.includes(etag) || known.includes("*")) return { status: 304, headers: { etag } };

  const part = (asked["if-range"] ?? etag) === etag ? rangeIn(asked.range ?? "", length) : undefined;
  const { start, end } = part ?? { start: 0, end: length };
  if (part && start >= end) {
    return { status: 416, headers: { "content-range": `bytes */${length}` }, body: Buffer.alloc(0) };
  }
  const headers = {
    "content-type": contentType,
    "content-length": end - start,
    "content-range": part && `bytes ${start}-${end - 1}/${length}`,
    "accept-ranges": "bytes",
    etag,
  };
  const body = length === 0 ? Buffer.alloc(0) : file.createReadStream({ start, end: end - 1 });
  return { status: part ? 206 : 200, headers, body };
}

/**
 * @param {string} header
 * @param {number} length
 * @returns {{start: number, end: number} | undefined} Nothing if it is to be ignored, as HTTP allows for several ranges.
 */
function rangeIn(header, length) {
  const [, first, last] = /^bytes=(\d*)-(\d*)$/.exec(header.trim()) ?? [];
  if (!first) return last ? { start: Math.max(0, length - Number(last)), end: length } : undefined;
  if (last && Number(last) < Number(first)) return undefined;
  return { start: Number(first), end: last ? Math.min(Number(last) + 1, length) : length };
}
