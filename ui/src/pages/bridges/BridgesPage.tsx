import { hasTag } from "../../api/client";
import { Page, Tabs } from "../../components/layout";
import { Federation } from "./Federation";
import { Migration } from "./Migration";
import { Shovels } from "./Shovels";

export function BridgesPage({ tab }: { tab?: string }) {
  return (
    <Page title="Bridges">
      <Tabs
        base={["bridges"]}
        current={tab}
        tabs={[
          { id: "", label: "Shovels", view: <Shovels /> },
          { id: "federation", label: "Federation", view: <Federation /> },
          hasTag("administrator") && { id: "migration", label: "Migration", view: <Migration /> },
        ]}
      />
    </Page>
  );
}
