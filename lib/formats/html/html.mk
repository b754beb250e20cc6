# The page of the html format, as a C array.

PAGE_SCRIPTS := $(patsubst %,lib/formats/html/web/%.js,common address histogram heat timeline slowest \
	flame table search explanation trace comparison page)

$(BUILD)/html_page.c: $(addprefix lib/formats/html/,embed.sh web/page.html web/page.css) $(PAGE_SCRIPTS)
	@mkdir -p $(@D)
	$^ >$@
