export function mountControl(context) {
  window.context = context;
  context.root.innerHTML = `<p class="settings-help">First release</p><a href="https://docs.invalid/guide">Guide</a>`;
}
