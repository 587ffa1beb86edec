/* In place of client.c, in a build without HTTP. */
#include "common/error.h"
#include "ctl/client.h"

int client_call(const Invocation *invocation, const ClientRequest *request, Answer **ret,
                GError **error) {
    return fail(error, ECONNREFUSED,
                "this profctl was built without HTTP: it records, and reads files with --db");
}

int client_call_json(const Invocation *invocation, const ClientRequest *request, json_t **ret,
                     GError **error) {
    return client_call(invocation, request, NULL, error);
}
