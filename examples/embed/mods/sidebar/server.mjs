// Each user's private note on an issue. It never handles a user's id or a tenant: the host carries both.

/** @import { Activate } from "../../../../host/crates/engine/runner/modhost.js" */

/** @type {Activate} */
export function activate({ api, services, tools, user }) {
  const notes = user.storage.collection("notes");

  /**
   * The tracker gives only the issues of the calling user's tenant.
   *
   * @param {string} id
   * @returns {Promise<{id: number, title: string}>}
   */
  async function issueNamed(id) {
    const issue = /^\d{1,15}$/.test(id) && (await services.call("tracker", "issue", Number(id)));
    if (!issue) throw Object.assign(new Error("There is no such issue."), { statusCode: 404 });
    return issue;
  }

  api.get(
    "/issues/:id",
    async ({ params }) => {
      const issue = await issueNamed(params.id);
      return { title: issue.title, note: (await notes.get(issue.id)) ?? "" };
    },
    { access: "user" },
  );
  api.put(
    "/issues/:id",
    async ({ params, body }) => {
      await notes.put((await issueNamed(params.id)).id, String(body?.note ?? ""));
    },
    { access: "user", transactional: true },
  );
  tools.register({
    name: "note",
    description: "Reads the calling user's note on an issue.",
    inputSchema: { type: "object", properties: { issue: { type: "integer", minimum: 0 } }, required: ["issue"] },
    annotations: { readOnlyHint: true },
    handler: async ({ issue }) => (await notes.get(issue)) ?? "",
  });
}
