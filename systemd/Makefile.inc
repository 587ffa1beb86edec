# Below the prefix, where systemd also looks, so that an install needs no right outside it.
systemdunitdir = $(prefix)/lib/systemd/system
sysusersdir = $(prefix)/lib/sysusers.d

if HAVE_SYSTEMD
nodist_systemdunit_DATA = systemd/profd.service
endif
dist_pkgdata_DATA = systemd/profd.conf
EXTRA_DIST += systemd/profd.service.in systemd/profd.sysusers
CLEANFILES += systemd/profd.service

FILL_IN_PATHS = sed -e 's|@bindir[@]|$(bindir)|' -e 's|@sbindir[@]|$(sbindir)|' \
	-e 's|@localstatedir[@]|$(localstatedir)|' -e 's|@runstatedir[@]|$(runstatedir)|' \
	-e 's|@pkglibexecdir[@]|$(pkglibexecdir)|'

systemd/profd.service: systemd/profd.service.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(FILL_IN_PATHS) $(srcdir)/systemd/profd.service.in >$@

# The configuration is the administrator's: it is never written over, and goes only if unchanged.
INSTALLED_CONFIG = $(DESTDIR)$(sysconfdir)/profd.conf

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(sysusersdir)' '$(DESTDIR)$(sysconfdir)'
	$(INSTALL_DATA) $(srcdir)/systemd/profd.sysusers '$(DESTDIR)$(sysusersdir)/profd.conf'
	test -e '$(INSTALLED_CONFIG)' || test -h '$(INSTALLED_CONFIG)' || \
		$(INSTALL_DATA) $(srcdir)/systemd/profd.conf '$(INSTALLED_CONFIG)'

uninstall-local:
	rm -f '$(DESTDIR)$(sysusersdir)/profd.conf'
	if cmp -s $(srcdir)/systemd/profd.conf '$(INSTALLED_CONFIG)'; then rm '$(INSTALLED_CONFIG)'; fi
