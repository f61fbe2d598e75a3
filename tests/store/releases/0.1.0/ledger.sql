BEGIN TRANSACTION;
CREATE TABLE cabida_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT cabida_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "cabida_version" VALUES('0002');
CREATE TABLE captures (
	id TEXT NOT NULL,
	body BLOB NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "captures" VALUES('66379cd6bdbca563d318',X'7801AB56CA4D2D2E4E4C4F2D56B25288AE562ACACF4905B2944A8B538B9474149492F3F34A52F34A40421EA93939F94AB5B140D1DCFC94D41C905862690950080010621607');
INSERT INTO "captures" VALUES('66379cd6c69364956599',X'7801ED56316EC3300CFC8AC139E8033277E81F8AC06064C655218B06450F81A1BF87529D361EBA145D02485A24F270246F206E8589070A70EC001765387430514A3852B2D8FB0AC2814A76492425EB382A452DA1370A81211FBA1F14A6E493A2E5F7D0F255E6D03B0C6163F643AD5A53D7B916B92CD1A9E75862DFEFA3F1479C2A400887FEE2AD2543A08CCB64BD143E5833E4DACA17EDF93F694FBB19CB1C95FD3E4FFF30C9833CD8B5DB14680A34059E4281FD22FF6DC9D5BDDA965C5BED4D81A6C0F32900F9B439D1CD84EA9F9CE740C9899FAB5535EFF9CA944C0BFDF0717C29D6704631C3AA24A5CA0AF7227CFE2457ADF12C3C93A8AF2E7B05E7F5BA432615E332476BA7746C7FC2C9202A0BE51B41841A22');
INSERT INTO "captures" VALUES('66379cd6cc810c21827a',X'7801EDDAB10D83401004C0565E17BB02B7623940F84402BCC43F11A277B0AB7030DA64B5E1C47BC492AD0D53B67896D7115B9DF36EB1B7DCE25162AC6BCFB57FA7A1080102040810204080000102040810204080000102040810204080000102040810204080000102040810F80B8138DFF7C76DA99F9C7F0FB7BDD7382F0D55DCE4');
INSERT INTO "captures" VALUES('66379cd6cf0995276005',X'7801ED56BB0AC3300CFC95A0B9F403F2059D3A742D21A889120C7E14DB8196E07FAFE5BE6268B62E01E3C5968EB3EE86433328D39384BA026F85825D058A9CC3915CAC9D67B0461277274796BB9DD19EB4E7D281A4341076D51785CE09E731F673283FBD31B2ED50CA17B3E8990453EB7E4D9F0C93EEBC309A6B9F7B1DF935AA04B0847D3B88385244A01D271567613E98038434CA93F6F24FDA26D3C83A12FB5B4FBB50B2B007AB728A03C581E2C0261CC8837C2DE452AE96902BD15E1C280E6CCF813CE4D6B6D553DC32F739F4C7FA7BA49B87D084073D16F359');
INSERT INTO "captures" VALUES('66379cd6d3c71cc3c994',X'7801AB56CA4D2D2E4E4C4F2D56B25288AE562ACACF4905B2944A8B538B9474149492F3F34A52F34A40428EE98999794AB5B140D1DCFC94D41C9058626949BE522D000E7B15F3');
INSERT INTO "captures" VALUES('66379cd6d81deb33bb04',X'7801AB56CA4D2D2E4E4C4F2D56B25288AE562ACACF4905B2944A8B538B9474149492F3F34A52F34A40421EA93939F94AB5B140D1DCFC94D41C905872466A72766A8A522D00546A1715');
INSERT INTO "captures" VALUES('66379cd6de1917b016c1',X'7801AB56CA4D2D2E4E4C4F2D56B25288AE562ACACF4905B2944A8B538B9474149492F3F34A52F34A40421EA93939F94AB5B140D1DCFC94D41C90585E7E41AA522D0010641600');
INSERT INTO "captures" VALUES('66379ce030c17d56c0fe',X'780145515B8FA23014FE2BA4AF9A05AFABEC53B95A4046F082E3BAD93058A1822D421D708CFF7DABD9CDB6694EBF4B9B93F3DDC119D7759CE21AA83FEFA06205062AB8D6B8025D9030CA31E52F85DFCAA742CEC2FBFB5A1542FE7F57EFE049A9E010F3587DF1F2A9C4E98F8FB8C6E361579E9EE47EA31910A6B69626B616A433AD491C3D485D430B7C03D69EA1E54BB399AC67213BCE32251686D4D18714E9A8466D93B846527A066C7D235066B764B458A5B7853EFCF20D4F6E20F4740891F85F83A109E54900678284C15A8381F93C02FC5BA60E9BC0127D203D60DED3CB43A1A5A6011B64C2666D890782B0A63040A2E720D44294CDD7A66DF6AC4CBB39AD65B85A1E9B08296EDB849BA57284F9BCEFDCD23477AD2C79B74356382461EE9229FEEA7DF066E4E34009AD303FA0E5BA5C6DAC4DB4E965BBE8ECE7BB684763BBB82483B077A08721DE5E8C0C457636240E29DD55E144513122BBF3C53D956E742EC7A4BC54EE17F7A23EFF4E465731BA76BEB5DBC9C9B9716FD5F3B7516F7ADAF5AF3332ECAC8AD1F5C8C6B86A279F0B657AFC187416742C4F19D4A1980B84325CD0CEA72CEFC0E3D1BD83BF3173DC7291F0ABA820AA08C712CFB07424B838D4D291552F58129C60895001482DBD72FFB6A77BEA338E85AB626789F05A620DC595BAA788E6E0F14BEC3FE5CFCEEF');
CREATE TABLE draft_revision (
	revision BIGINT NOT NULL
);
INSERT INTO "draft_revision" VALUES(3);
CREATE TABLE drafts (
	id TEXT NOT NULL,
	contract TEXT NOT NULL,
	file TEXT NOT NULL,
	notes TEXT NOT NULL,
	state TEXT NOT NULL,
	revision BIGINT NOT NULL,
	starts BIGINT NOT NULL,
	edited BOOLEAN NOT NULL,
	reviewed BOOLEAN NOT NULL,
	original TEXT,
	problem TEXT,
	lease TEXT,
	lease_until BIGINT,
	outcome TEXT,
	usage TEXT,
	image BLOB,
	PRIMARY KEY (id)
);
INSERT INTO "drafts" VALUES('66379cd7065538e8a4f0','listing','bees.tif','Ink','done',3,1,0,0,'TIFF, 8 x 8',NULL,NULL,1798224688,'{"status": "valid", "stale": false, "attempts": 1, "output": {"title": "Bees", "tags": ["bee", "a\u00f1il"]}, "errors": [], "warnings": [], "stop_reason": null, "cause": null, "first_errors": [], "contract": "rules", "version": "e80be1f6f2d5", "message": "The output meets the rules contract."}','{"request_id": "66379ce030c17d56c0fe", "deployment": "large", "input_tokens": 1113, "output_tokens": 14, "cost_usd": 0.003395}',X'FFD8FFDB004300080606070605080707070909080A0C140D0C0B0B0C1912130F141D1A1F1E1D1A1C1C20242E2720222C231C1C2837292C30313434341F27393D38323C2E333432FFC0000B080008000801011100FFC4001F0000010501010101010100000000000000000102030405060708090A0BFFC400B5100002010303020403050504040000017D01020300041105122131410613516107227114328191A1082342B1C11552D1F02433627282090A161718191A25262728292A3435363738393A434445464748494A535455565758595A636465666768696A737475767778797A838485868788898A92939495969798999AA2A3A4A5A6A7A8A9AAB2B3B4B5B6B7B8B9BAC2C3C4C5C6C7C8C9CAD2D3D4D5D6D7D8D9DAE1E2E3E4E5E6E7E8E9EAF1F2F3F4F5F6F7F8F9FAFFDA0008010100003F00F9FEBFFFD9');
CREATE TABLE lessons (
	setup TEXT NOT NULL,
	kind TEXT NOT NULL,
	tokens BIGINT NOT NULL,
	at BIGINT NOT NULL,
	PRIMARY KEY (setup, kind)
);
CREATE TABLE requests (
	id TEXT NOT NULL,
	at BIGINT NOT NULL,
	planning_us BIGINT NOT NULL,
	duration_ms BIGINT NOT NULL,
	purpose TEXT NOT NULL,
	api TEXT NOT NULL,
	verdict TEXT NOT NULL,
	status TEXT NOT NULL,
	route TEXT,
	key_name TEXT,
	conversation TEXT,
	parent_id TEXT,
	tip TEXT,
	frame TEXT,
	response_id TEXT,
	cause TEXT,
	deployment TEXT,
	setup TEXT,
	served_model TEXT,
	method TEXT,
	contract TEXT,
	contract_version TEXT,
	streamed BOOLEAN NOT NULL,
	rerouted BOOLEAN NOT NULL,
	exact BOOLEAN NOT NULL,
	calibrates BOOLEAN NOT NULL,
	truncated BOOLEAN NOT NULL,
	input_tokens BIGINT,
	upper_bound BIGINT,
	input_limit BIGINT,
	reserved_output BIGINT,
	margin BIGINT,
	template_tokens BIGINT NOT NULL,
	system_tokens BIGINT NOT NULL,
	tools_tokens BIGINT NOT NULL,
	history_tokens BIGINT NOT NULL,
	tool_results_tokens BIGINT NOT NULL,
	images_tokens BIGINT NOT NULL,
	instruction_tokens BIGINT NOT NULL,
	output_cap BIGINT,
	local_tokens BIGINT,
	local_bound BIGINT,
	first_content_ms BIGINT,
	reported_input BIGINT,
	reported_output BIGINT,
	reported_cached BIGINT,
	cost_nanos BIGINT,
	details TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "requests" VALUES('66379cd6bdbca563d318',1798224648854,1205,16,'request','chat','admitted','answered','auto','team-a','66379cd6bdbca563d318',NULL,'616f9f257b075094','c7571b0592954e1b',NULL,NULL,'large','f206de102ef905d9','scripted-model','template',NULL,NULL,0,0,1,1,0,31,31,3993,7,0,30,0,0,0,0,0,1,NULL,31,31,NULL,31,2,0,101000,'{"candidates":[{"deployment":"large","cause":null,"reason":null,"remedy":null,"input_tokens":31,"exact":true,"upper_bound":31,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":3993,"reserved_output":7,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1},"output_cap":null,"window":4000,"marketed_context_window":16000,"real_context_window":4000,"expected_nanos":121000,"warnings":[]},{"deployment":"small","cause":null,"reason":"it would cost $0.000231, against $0.000121","remedy":null,"input_tokens":31,"exact":true,"upper_bound":31,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":231000,"warnings":[]}],"attempts":[{"deployment":"large","outcome":"answered","duration_ms":14,"input_tokens":31,"output_tokens":2,"cost_nanos":101000}],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":1}],"stop_reason":"stop"}');
INSERT INTO "requests" VALUES('66379cd6c69364956599',1798224648890,1722,16,'request','chat','admitted','answered','auto','team-a','66379cd6bdbca563d318','66379cd6bdbca563d318','c91942bb8e95e711','31520a091e537403',NULL,NULL,'large','f206de102ef905d9','scripted-model','template',NULL,NULL,1,1,1,0,0,1247,1247,3750,250,0,46,0,0,0,1200,0,1,NULL,1247,1247,10,NULL,NULL,NULL,3749000,'{"candidates":[{"deployment":"large","cause":null,"reason":null,"remedy":null,"input_tokens":1247,"exact":true,"upper_bound":1247,"method":"template","components":{"template":46,"system":0,"tools":0,"history":0,"tool_results":1200,"images":0,"instruction":1},"input_limit":3750,"reserved_output":250,"margin":0,"excess":0,"largest_item":{"path":"messages[2]","kind":"tool result","name":"read_file","tokens":600},"output_cap":null,"window":4000,"marketed_context_window":16000,"real_context_window":4000,"expected_nanos":4741000,"warnings":["The chat template leaves out the tools, so the model will not see them. Use a template that supports tools."]},{"deployment":"small","cause":"window","reason":"1247 tokens are 347 too many for its window of 1000, less 100 for output and a margin of 0","remedy":"Shorten the tool result of ''read_file'' in messages[2] by 347 tokens.","input_tokens":1247,"exact":true,"upper_bound":1247,"method":"template","components":{"template":46,"system":0,"tools":0,"history":0,"tool_results":1200,"images":0,"instruction":1},"input_limit":900,"reserved_output":100,"margin":0,"excess":347,"largest_item":{"path":"messages[2]","kind":"tool result","name":"read_file","tokens":600},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":1447000,"warnings":["The chat template leaves out the tools, so the model will not see them. Use a template that supports tools."]}],"attempts":[{"deployment":"large","outcome":"answered","duration_ms":14,"input_tokens":1247,"output_tokens":2,"cost_nanos":3749000}],"messages":4,"added":[{"path":"messages[2]","kind":"tool result","name":"read_file","tokens":600},{"path":"messages[3]","kind":"tool result","name":"read_file","tokens":600}],"repeated":[{"path":"messages[3]","kind":"tool result","name":"read_file","tokens":600}],"tools":{"read_file":0},"called":["read_file"],"stop_reason":"stop"}');
INSERT INTO "requests" VALUES('66379cd6cc810c21827a',1798224648914,1513,1,'request','chat','rejected','rejected','auto','team-a','añejo',NULL,'677571f737b57ae7','c7571b0592954e1b',NULL,'instruction','large','f206de102ef905d9',NULL,'template',NULL,NULL,0,0,1,0,0,5000,5000,3000,1000,0,30,0,0,0,0,0,4970,NULL,5000,5000,NULL,NULL,NULL,NULL,NULL,'{"message":"prompt is too long: 5000 tokens > 3000 maximum. The request exceeds the context window by 2000 tokens (large: 5000 tokens are 2000 too many for its window of 4000, less 1000 for output and a margin of 0; small: 5000 tokens are 4100 too many for its window of 1000, less 100 for output and a margin of 0). The largest real capacity on offer is 4000 tokens, on large. The largest component is instruction (4970 tokens). The largest item is messages[0], user message (4970 tokens). Shorten or split the latest message to save 2000 tokens.","candidates":[{"deployment":"large","cause":"window","reason":"5000 tokens are 2000 too many for its window of 4000, less 1000 for output and a margin of 0","remedy":"Shorten or split the latest message to save 2000 tokens.","input_tokens":5000,"exact":true,"upper_bound":5000,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":4970},"input_limit":3000,"reserved_output":1000,"margin":0,"excess":2000,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":4970},"output_cap":null,"window":4000,"marketed_context_window":16000,"real_context_window":4000,"expected_nanos":19000000,"warnings":[]},{"deployment":"small","cause":"window","reason":"5000 tokens are 4100 too many for its window of 1000, less 100 for output and a margin of 0","remedy":"Shorten or split the latest message to save 4100 tokens.","input_tokens":5000,"exact":true,"upper_bound":5000,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":4970},"input_limit":900,"reserved_output":100,"margin":0,"excess":4100,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":4970},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":5200000,"warnings":[]}],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":4970}]}');
INSERT INTO "requests" VALUES('66379cd6cf0995276005',1798224648925,2677,10,'request','chat','admitted','answered','trim','team-a','66379cd6bdbca563d318','66379cd6c69364956599','6bd648ffc09e8815','c7571b0592954e1b',NULL,NULL,'small','a602ef1bcdba0fbd','scripted-model','template',NULL,NULL,0,0,1,0,0,707,707,900,100,0,57,0,0,3,646,0,1,NULL,707,707,NULL,NULL,NULL,NULL,711000,'{"candidates":[{"deployment":"small","cause":null,"reason":null,"remedy":null,"input_tokens":707,"exact":true,"upper_bound":707,"method":"template","components":{"template":57,"system":0,"tools":0,"history":3,"tool_results":646,"images":0,"instruction":1},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[3]","kind":"tool result","name":"read_file","tokens":600},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":907000,"warnings":[]}],"attempts":[{"deployment":"small","outcome":"answered","duration_ms":7,"input_tokens":707,"output_tokens":2,"cost_nanos":711000}],"changes":["shortened the tool results at position 2"],"messages":6,"stop_reason":"stop"}');
INSERT INTO "requests" VALUES('66379cd6d3c71cc3c994',1798224648944,930,8,'request','chat','admitted','answered','auto','team-a','66379cd6d3c71cc3c994',NULL,'4dfd3b06ffc1e7b3','c7571b0592954e1b',NULL,NULL,'small','a602ef1bcdba0fbd','scripted-model','template',NULL,NULL,0,1,1,0,0,31,31,900,100,0,30,0,0,0,0,0,1,NULL,31,31,NULL,NULL,NULL,NULL,35000,'{"candidates":[{"deployment":"large","cause":null,"reason":null,"remedy":null,"input_tokens":31,"exact":true,"upper_bound":31,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":3993,"reserved_output":7,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1},"output_cap":null,"window":4000,"marketed_context_window":16000,"real_context_window":4000,"expected_nanos":121000,"warnings":[]},{"deployment":"small","cause":null,"reason":"it would cost $0.000231, against $0.000121","remedy":null,"input_tokens":31,"exact":true,"upper_bound":31,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":231000,"warnings":[]}],"attempts":[{"deployment":"large","outcome":"overload","status":503,"message":"It failed.","duration_ms":5},{"deployment":"small","outcome":"answered","duration_ms":1,"input_tokens":31,"output_tokens":2,"cost_nanos":35000}],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":1}],"stop_reason":"stop"}');
INSERT INTO "requests" VALUES('66379cd6d81deb33bb04',1798224648962,6579,14,'request','chat','admitted','output_invalid','checked','team-a','66379cd6d81deb33bb04',NULL,'616f9f257b075094','c7571b0592954e1b',NULL,'contract','large','f206de102ef905d9','scripted-model','template','rules','e80be1f6f2d5',0,0,1,0,0,70,70,3986,14,0,14,55,0,0,0,0,1,NULL,70,70,NULL,NULL,NULL,NULL,862000,'{"candidates":[{"deployment":"large","cause":null,"reason":null,"remedy":null,"input_tokens":70,"exact":true,"upper_bound":70,"method":"template","components":{"template":14,"system":55,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":3986,"reserved_output":14,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"system message","name":null,"tokens":55},"output_cap":null,"window":4000,"marketed_context_window":16000,"real_context_window":4000,"expected_nanos":266000,"warnings":[]}],"attempts":[{"deployment":"large","outcome":"answered","duration_ms":2,"input_tokens":70,"output_tokens":17,"cost_nanos":278000},{"deployment":"large","outcome":"answered","repair":true,"duration_ms":1,"input_tokens":172,"output_tokens":17,"cost_nanos":584000}],"findings":[{"attempt":1,"path":"title","rule":"max_chars","severity":"error"},{"attempt":1,"path":"tags[1]","rule":"allow_duplicates","severity":"error"},{"attempt":2,"path":"title","rule":"max_chars","severity":"error"},{"attempt":2,"path":"tags[1]","rule":"allow_duplicates","severity":"error"}],"messages":1,"added":[{"path":"messages[1]","kind":"user message","name":null,"tokens":1}],"stop_reason":"stop"}');
INSERT INTO "requests" VALUES('66379cd6de1917b016c1',1798224648987,0,80,'request','chat','invalid','invalid','nope','team-a',NULL,NULL,NULL,NULL,NULL,'model_not_found',NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"message":"No route, deployment or model is named ''nope''. On offer: small, large, auto, trim, checked.","messages":1}');
INSERT INTO "requests" VALUES('66379ce030c17d56c0fe',1798224658762,1902,19,'draft','chat','admitted','answered','large',NULL,'66379ce030c17d56c0fe',NULL,'64a209b5272dbcf0','c7571b0592954e1b',NULL,NULL,'large','f206de102ef905d9','scripted-model','template','rules','e80be1f6f2d5',0,0,0,0,0,1113,1129,3777,223,0,14,55,0,0,0,1024,20,NULL,1113,1129,NULL,NULL,NULL,NULL,3395000,'{"candidates":[{"deployment":"large","cause":null,"reason":null,"remedy":null,"input_tokens":1113,"exact":false,"upper_bound":1129,"method":"template","components":{"template":14,"system":55,"tools":0,"history":0,"tool_results":0,"images":1024,"instruction":20},"input_limit":3777,"reserved_output":223,"margin":0,"excess":0,"largest_item":{"path":"messages[1]","kind":"user message","name":null,"tokens":1044},"output_cap":null,"window":4000,"marketed_context_window":16000,"real_context_window":4000,"expected_nanos":4231000,"warnings":["Each image, audio clip or file is allowed 1,024 tokens."]}],"attempts":[{"deployment":"large","outcome":"answered","duration_ms":14,"input_tokens":1113,"output_tokens":14,"cost_nanos":3395000}],"messages":1,"added":[{"path":"messages[1]","kind":"user message","name":null,"tokens":1044}],"stop_reason":"stop"}');
CREATE TABLE totals (
	period BIGINT NOT NULL,
	key_name TEXT NOT NULL,
	deployment TEXT NOT NULL,
	status TEXT NOT NULL,
	cause TEXT NOT NULL,
	requests BIGINT NOT NULL,
	rerouted BIGINT NOT NULL,
	input_tokens BIGINT NOT NULL,
	output_tokens BIGINT NOT NULL,
	cost_nanos BIGINT NOT NULL,
	PRIMARY KEY (period, key_name, deployment, status, cause)
);
INSERT INTO "totals" VALUES(1798224600000,'team-a','large','answered','',2,1,1278,4,3850000);
INSERT INTO "totals" VALUES(1798224600000,'team-a','large','rejected','instruction',1,0,0,0,0);
INSERT INTO "totals" VALUES(1798224600000,'team-a','small','answered','',2,1,738,4,746000);
INSERT INTO "totals" VALUES(1798224600000,'team-a','large','output_invalid','contract',1,0,242,34,862000);
INSERT INTO "totals" VALUES(1798224600000,'team-a','','invalid','model_not_found',1,0,0,0,0);
INSERT INTO "totals" VALUES(1798224600000,'','large','answered','',1,0,1113,14,3395000);
CREATE INDEX requests_by_conversation ON requests (conversation, id);
CREATE INDEX requests_by_deployment ON requests (deployment, id);
CREATE INDEX requests_by_status ON requests (status, id);
CREATE INDEX requests_by_response ON requests (response_id) WHERE response_id IS NOT NULL;
CREATE INDEX drafts_by_state ON drafts (state, id);
CREATE INDEX drafts_by_contract ON drafts (contract, id);
COMMIT;
