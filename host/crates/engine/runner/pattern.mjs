// A route's path, and the requests that it matches.

const PARAMETER = /^:[A-Za-z][A-Za-z0-9_]*$/;

/** @param {string} segment */
const isParameter = (segment) => segment.startsWith(":");

/**
 * Drops one trailing slash. Other empty segments stay, or a path could match here what it did not in the host.
 *
 * @param {string} path
 */
export const segmentsOf = (path) => path.replace(/\/$/, "").split("/").slice(1);

export class Pattern {
  /** @param {string} written */
  constructor(written) {
    const path = typeof written === "string" ? written.trim() : "";
    this.segments = segmentsOf(path);
    this.path = `/${this.segments.join("/")}`;
    const fault = path.startsWith("/") ? this.segments.map(faultOf).find(Boolean) : "must start with `/`";
    if (fault) throw new TypeError(`the path \`${written}\` ${fault}`);
  }

  /**
   * @param {string[]} segments A request's, decoded.
   * @returns {Record<string, string> | undefined} The parameters, if it matches.
   */
  match(segments) {
    if (!this.#pairsWith(segments, (own, given) => (isParameter(own) ? given !== "" : own === given))) return undefined;
    return Object.fromEntries(
      this.segments.flatMap((own, index) => (isParameter(own) ? [[own.slice(1), segments[index]]] : [])),
    );
  }

  /**
   * Whether it matches every request that `other` does.
   *
   * @param {Pattern} other
   */
  covers(other) {
    return this.#pairsWith(other.segments, (own, theirs) => isParameter(own) || own === theirs);
  }

  /**
   * Whether some request matches both, for which the host picks `other`, as the first to have a literal.
   *
   * @param {Pattern} other
   */
  yieldsTo(other) {
    if (!this.#pairsWith(other.segments, (...pair) => pair[0] === pair[1] || pair.some(isParameter))) return false;
    const parting = this.segments.find((own, index) => isParameter(own) !== isParameter(other.segments[index]));
    return parting !== undefined && isParameter(parting);
  }

  /**
   * @param {string[]} segments
   * @param {(own: string, theirs: string) => boolean} fits
   */
  #pairsWith(segments, fits) {
    return segments.length === this.segments.length && this.segments.every((own, index) => fits(own, segments[index]));
  }
}

/** @param {string} segment */
function faultOf(segment) {
  if (["", ".", ".."].includes(segment)) return "has an empty, `.` or `..` segment";
  if (/[?#%\\]/.test(segment)) return "holds `?`, `#`, `%` or `\\`; write it unescaped, and with no query";
  if (/[{}]/.test(segment)) return "holds a brace; write a parameter as `:name`";
  if (isParameter(segment) && !PARAMETER.test(segment)) {
    return "has a parameter whose name is not a letter followed by letters, digits and `_`";
  }
  return undefined;
}
