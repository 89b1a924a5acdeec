import { useState } from "preact/hooks";
import { api, path, requestText } from "../../api/client";
import { Action } from "../../components/Action";
import { Choice, Input, type Entries } from "../../components/fields";
import { Badge } from "../../components/figures";
import { Form } from "../../components/Form";
import { Card } from "../../components/layout";
import { useNames } from "../../components/vhosts";

type Report = Record<"differing" | "skipped", string[] | undefined>;

/** A plain link would lack the header without which the session does not count. */
async function download() {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([await requestText("GET", "definitions")], { type: "application/json" }));
  link.download = "definitions.json";
  link.click();
  URL.revokeObjectURL(link.href);
}

function Remarks({ report }: { report: Report }) {
  return (
    <Card title="The last import">
      <ul class="findings">
        {(["differing", "skipped"] as const).map((kind) =>
          report[kind]?.map((sentence) => (
            <li>
              <Badge tone="warning">{kind}</Badge>
              <div>{sentence}</div>
            </li>
          )),
        )}
      </ul>
    </Card>
  );
}

function TargetField() {
  const hint = "Leave it empty to put everything where the file says. Choose one to copy a virtual host into it.";
  return <Choice name="vhost" label="Virtual host" hint={hint} options={["", ...(useNames("vhosts") ?? [])]} />;
}

export function Definitions() {
  const [report, setReport] = useState<Report | null>(null);
  async function upload({ file, text }: Entries) {
    const target = text("vhost") ? path`definitions/${text("vhost")}` : "definitions";
    setReport(await api.post<Report | null>(target, file("file")));
    return "Imported the definitions.";
  }
  return (
    <>
      <div class="halves">
        <Card title="Export">
          <div class="prose">
            <Form submit="Download definitions" run={download}>
              <p>
                Users, virtual hosts, permissions, limits, policies, exchanges, queues and bindings, but no messages.
                The file holds password hashes, so keep it private.
              </p>
            </Form>
          </div>
        </Card>
        <Card title="Import">
          <div class="prose">
            <p>
              Takes the export of a cluster or of one virtual host, from Coney or from RabbitMQ 3 or 4. An import is all
              or nothing: one bad entry changes nothing, and is named.
            </p>
            <Action label="Import definitions" title="Import definitions?" submit="Import" danger run={upload}>
              <p>
                Users, virtual hosts, permissions and policies of the same name are overwritten, and a virtual host's
                limits are replaced as a whole. Nothing else is deleted.
              </p>
              <Input name="file" label="File" type="file" required />
              <TargetField />
            </Action>
          </div>
        </Card>
      </div>
      {report && <Remarks report={report} />}
    </>
  );
}
