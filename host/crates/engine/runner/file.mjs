// Answers with a file, or with the part of it that the request asks for.

import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { extname } from "node:path";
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

/** @type {import("./modhost.js").Api["file"]} */
export async function fileResponse({ headers: asked }, path, contentType) {
  const found = await stat(path, { bigint: true }).catch((error) => {
    if (!["ENOENT", "ENOTDIR"].includes(error.code)) throw error;
  });
  if (!found?.isFile()) throw refusal(404, "there is no such file");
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
    "content-type": contentType ?? TYPES.get(extname(path).toLowerCase()) ?? "application/octet-stream",
    "content-length": end - start,
    "content-range": part && `bytes ${start}-${end - 1}/${length}`,
    "accept-ranges": "bytes",
    etag,
  };
  const body = length === 0 ? Buffer.alloc(0) : createReadStream(path, { start, end: end - 1 });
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
