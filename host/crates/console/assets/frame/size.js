// Tells the page how tall the frame should be.

/** A frame that is not laid out yet is narrower, and its text wraps to a height that means nothing. */
const LEAST_WIDTH = 100;
const TALLEST = 50_000;
const DIALOG_MARGIN = 48;
/** Content may happen to grow just as the frame does, but not this many times in a row. */
const ECHOES = 3;

/**
 * A page that is sized by the frame, as with `100vh`, would grow for ever. It gets no height of its own, and scrolls.
 *
 * @param {(height: number | null) => void} tell
 */
export function watchSize(tell) {
  let [last, echoes] = [{ frame: innerHeight, content: 0 }, 0];
  const resizes = new ResizeObserver(() => measure());

  function measure(hasMutated = false) {
    if (innerWidth < LEAST_WIDTH) return;
    const [resize, growth] = [innerHeight - last.frame, contentHeight() - last.content];
    if (resize && !hasMutated && !isAnimating()) echoes = Math.sign(growth) === Math.sign(resize) ? echoes + 1 : 0;
    const scrolls = echoes >= ECHOES || last.content + growth > TALLEST;
    document.documentElement.classList.toggle("scrolls", scrolls);
    last = { frame: innerHeight, content: contentHeight() };
    tell(scrolls ? null : last.content);
  }

  resizes.observe(document.body);
  addEventListener("resize", () => measure());
  // A frame that is out of sight is not drawn, and then no size is observed.
  new MutationObserver(() => {
    for (const dialog of openDialogs()) resizes.observe(dialog);
    measure(true);
  }).observe(document.body, { childList: true, subtree: true, attributeFilter: ["open"] });
}

/** @type {() => HTMLDialogElement[]} */
const openDialogs = () => [...document.querySelectorAll("dialog")].filter((dialog) => dialog.open);

/** @returns {number} A dialog is out of the flow, so the body's height leaves it out. */
function contentHeight() {
  const dialogs = openDialogs().map(
    (dialog) => (dialog.matches(":modal") ? 0 : dialog.offsetTop) + dialog.scrollHeight + DIALOG_MARGIN,
  );
  return Math.max(document.body.offsetHeight, document.body.scrollHeight, ...dialogs);
}

/** @returns {boolean} A spinner, which never ends, does not count. */
const isAnimating = () =>
  document
    .getAnimations()
    .some((each) => each.playState === "running" && each.effect?.getTiming().iterations !== Infinity);
