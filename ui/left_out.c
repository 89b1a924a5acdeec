/* left_out.c: what stands at / in a build without the console. */
#include "admin/http/console_assets.h"

static const char page[] =
    "<!doctype html><html lang=\"en\"><title>Coney</title>"
    "<p>The web console was left out of this build of Coney (<code>CONSOLE=OFF</code>). "
    "The HTTP API works, under <code>api/</code>.</p></html>\n";

const struct console_asset console_assets[] = {
    {"index.html", "text/html; charset=utf-8", "\"left-out\"", page, sizeof page - 1},
    {0},
};
