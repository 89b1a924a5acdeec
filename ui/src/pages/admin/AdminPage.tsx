import { hasTag } from "../../api/client";
import { Page, Tabs } from "../../components/layout";
import { Audit } from "./Audit";
import { Definitions } from "./Definitions";
import { Limits } from "./Limits";
import { Permissions } from "./Permissions";
import { Policies } from "./Policies";
import { Users } from "./Users";
import { Vhosts } from "./Vhosts";

export function AdminPage({ tab }: { tab?: string }) {
  const all = hasTag("administrator");
  return (
    <Page title="Admin">
      <Tabs
        base={["admin"]}
        current={tab}
        tabs={[
          all && { id: "users", label: "Users", view: <Users /> },
          all && { id: "vhosts", label: "Virtual hosts", view: <Vhosts /> },
          all && { id: "permissions", label: "Permissions", view: <Permissions /> },
          { id: "policies", label: "Policies", view: <Policies /> },
          all && { id: "limits", label: "Limits", view: <Limits /> },
          all && { id: "definitions", label: "Definitions", view: <Definitions /> },
          all && { id: "audit", label: "Audit", view: <Audit /> },
        ]}
      />
    </Page>
  );
}
