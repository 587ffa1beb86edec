if HAVE_HTTP
pkglibexec_PROGRAMS += profd-server profd-fleet-server
endif
SERVER_FILES = \
	web/access.c web/access.h \
	web/control.c \
	web/job.c web/job.h \
	web/listener.c web/listener.h \
	web/main.c \
	web/metrics.c \
	web/page.c \
	web/queries.c web/queries.h \
	web/request.c web/request.h \
	web/routes.c web/routes.h \
	web/sampler.c web/sampler.h \
	web/server.h \
	web/snapshots.c web/snapshots.h \
	web/tcp.c web/tcp.h
profd_server_SOURCES = $(SERVER_FILES) web/no_fleet.c
profd_server_LDADD = $(QUERY_LAYER) $(HTTPD_LIBS)
profd_fleet_server_SOURCES = $(SERVER_FILES) web/fleet.c
profd_fleet_server_LDADD = $(profd_server_LDADD) $(CURL_LIBS)

libquery_a_SOURCES += query/html_page.c query/html_page.h

# The modules become one script, so that the page is one document. For that, imports name what they
# take without renaming it, no two modules declare the same name, and main.js comes last.
UI_MODULES = \
	web/ui/dom.js web/ui/api.js web/ui/colours.js web/ui/coverage.js \
	web/ui/details.js web/ui/downloads.js web/ui/filters.js web/ui/flame.js \
	web/ui/format.js web/ui/keys.js web/ui/login.js web/ui/profile.js web/ui/remember.js \
	web/ui/snapshot.js web/ui/table.js web/ui/timeline.js web/ui/tree.js \
	web/ui/view.js web/ui/windows.js web/ui/main.js
UI_STYLES = web/ui/base.css web/ui/layout.css
EXTRA_DIST += $(UI_MODULES) $(UI_STYLES) web/ui/types.js web/ui/body.html web/openapi.yaml
BUILT_SOURCES += query/page_script.inc query/page_style.inc query/page_body.inc web/openapi.inc

AS_C_BYTES = od -An -v -tu1 | sed 's/[0-9][0-9]*/&,/g'

query/page_script.inc: $(UI_MODULES)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && (cd $(srcdir) && cat $(UI_MODULES)) | \
		sed -e '/^import .*;$$/d' -e '/^import /,/;$$/d' -e 's/^export //' | $(AS_C_BYTES) >$@
query/page_style.inc: $(UI_STYLES)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && (cd $(srcdir) && cat $(UI_STYLES)) | $(AS_C_BYTES) >$@
query/page_body.inc: web/ui/body.html
	$(AM_V_GEN)$(MKDIR_P) $(@D) && cat $(srcdir)/web/ui/body.html | $(AS_C_BYTES) >$@
web/openapi.inc: web/openapi.yaml
	$(AM_V_GEN)$(MKDIR_P) $(@D) && cat $(srcdir)/web/openapi.yaml | $(AS_C_BYTES) >$@
