// Reads the theme of an application's page, where a slot stands.

/** @import {Theme} from "../types.js" */

/** A page sets these as `--modhost-accent` and so on. */
const VARIABLES = ["text-muted", "line", "panel", "surface", "accent", "on-accent", "danger", "warning", "radius"];

/** @type {(element: Element) => Theme} */
export function themeOf(element) {
  const style = getComputedStyle(element);
  const variables = VARIABLES.map((name) => [`--${name}`, style.getPropertyValue(`--modhost-${name}`)]);
  const inherited = { "--text": style.color, "font-family": style.fontFamily, "font-size": style.fontSize };
  return { theme: isLight(style.color) ? "dark" : "light", styles: { ...inherited, ...Object.fromEntries(variables) } };
}

/** @type {(colour: string) => boolean} A canvas reads a colour in any notation. */
function isLight(colour) {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d");
  if (!canvas) return false;
  canvas.fillStyle = colour;
  canvas.fillRect(0, 0, 1, 1);
  const [red, green, blue] = canvas.getImageData(0, 0, 1, 1).data;
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue > 140;
}
