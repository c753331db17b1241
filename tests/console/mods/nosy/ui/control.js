// Lends its context to the test, which then acts as this mod's page.
export function mountControl(context) {
  window.context = context;
  context.root.append("Nosy is here");
}
